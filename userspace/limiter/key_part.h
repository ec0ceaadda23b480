// The parts from which a rule's counter keys are made. Each kind of part is one extractor.
#pragma once

#include <span>
#include <vector>

#include "limiter/facts.h"

namespace edgelimit {

// How much of an exchange something has to see. Hooks see only the head of the request.
enum class Needs : std::uint8_t { head, body, response };

// What an extractor may look at.
struct KeyInput {
  const Facts& facts;
  const Principal* principal;  // the one being charged, of several that a request may have
  const Name* route;           // likewise; null if the request matched none
};

// One part's value for one request. `text` is for people, and must last as long as the request.
struct KeyValue {
  std::uint64_t hash = 0;  // 0 if the request has no such value
  std::string_view text{};
};

struct KeyExtractor {
  std::string_view name;  // in a rule's `key`
  // Parts are hashed in this order and with this number, so stored counters depend on it.
  unsigned number = 0;
  // Clients must not be able to make many values, or else the rule's table has to allow for that.
  KeyValue (*extract)(const KeyInput& input, std::string_view argument) = nullptr;
  // A request with no value is counted by its source. Otherwise all such requests share a counter.
  bool falls_back_to_source = false;
  bool takes_argument = false;  // it is written NAME:ARGUMENT
  Needs needs = Needs::head;
};

namespace key_parts {
extern const KeyExtractor source, principal, tenant, route, method, host;
// Those that a configuration may name.
std::span<const KeyExtractor* const> all();
}  // namespace key_parts

struct KeyPart {
  const KeyExtractor* extractor;
  std::string argument{};

  // Throws unless it names one of `extractors`, with an argument if and only if that takes one.
  static KeyPart parse(std::string_view text,
                       std::span<const KeyExtractor* const> extractors = key_parts::all());

  bool operator==(const KeyPart&) const = default;
};

// A set of parts, in the order in which they are hashed.
class KeyParts {
 public:
  KeyParts() = default;
  KeyParts(const KeyExtractor& only) { add({&only}); }

  void add(KeyPart part);
  bool has(const KeyExtractor& extractor) const {
    return std::ranges::count(parts_, &extractor, &KeyPart::extractor) != 0;
  }
  bool includes(const KeyParts& other) const;
  Needs needs() const;
  // The same for equal sets in every release, as it is part of the policy's version.
  std::string signature() const;

  auto begin() const { return parts_.begin(); }
  auto end() const { return parts_.end(); }
  bool operator==(const KeyParts&) const = default;

 private:
  std::vector<KeyPart> parts_;
};

}  // namespace edgelimit
