// The ledger's figures, in words for operators.
#pragma once

#include "limiter/facts.h"
#include "resources/ledger.h"

namespace edgelimit {

struct ResourceReport {
  Resource resource;
  Ledger::Usage usage;
  Ledger::Census census;
};

// A source's network, or a principal's id.
std::string name_of(const Ledger::Entry& holder, const Prefixes& prefixes);

// What is scarce, who holds the most of it, and how to get more.
std::string problem_in(const ResourceReport& report, const Prefixes& prefixes);

}  // namespace edgelimit
