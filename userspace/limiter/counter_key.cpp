#include "limiter/counter_key.h"

#include <bit>

namespace edgelimit {

CounterKey::CounterKey(const Rule& rule, const Facts& facts, const Name* route,
                       const Principal* principal)
    : rule_(rule), facts_(facts), source_(rule.key.has(KeyPart::source)) {
  if (principal == nullptr) principal = facts.principal;
  if (rule.key.has(KeyPart::principal)) {
    if (principal != nullptr) principal_ = &principal->id;
    source_ |= principal_ == nullptr;
  }
  if (rule.key.has(KeyPart::tenant)) {
    if (principal != nullptr && !principal->tenant.text.empty()) tenant_ = &principal->tenant;
    source_ |= tenant_ == nullptr;
  }
  // Principals without an address must not all become one source.
  if (source_ && facts.source.key == 0 && principal != nullptr) {
    source_ = false;
    principal_ = &principal->id;
  }
  if (rule.key.has(KeyPart::route)) route_ = route;
  if (rule.key.has(KeyPart::method)) method_ = facts.method;
  if (rule.key.has(KeyPart::host)) host_ = facts.host;
}

std::uint64_t CounterKey::hash(std::uint64_t secret) const {
  std::uint64_t hash = rule_.id;
  const auto add = [&](std::uint64_t part) { hash = el_hash(hash, secret) ^ part; };
  if (source_) {
    const Network network = Network::around(facts_.address, rule_.ipv4_prefix, rule_.ipv6_prefix);
    for (const auto half : std::bit_cast<std::array<std::uint64_t, 2>>(network.address)) add(half);
  }
  std::uint64_t position = 0;
  for (const Name* name : {principal_, tenant_, route_, method_, host_}) {
    ++position;
    if (name != nullptr) add(name->hash + position);
  }
  if (counts_preflights_apart()) add(1);
  return hash != 0 ? hash : 1;
}

std::uint64_t CounterKey::owner() const {
  if (principal_ != nullptr) return principal_->hash;
  if (source_) return facts_.source.key;
  return tenant_ != nullptr ? tenant_->hash : 0;
}

void CounterKey::append_text(std::string& out) const {
  const std::size_t start = out.size();
  const auto begin_part = [&](std::string_view prefix) -> std::string& {
    if (out.size() > start) out += ' ';
    return out += prefix;
  };
  if (principal_ != nullptr) out += principal_->text;
  if (source_) {
    begin_part("") += Network::around(facts_.address, rule_.ipv4_prefix, rule_.ipv6_prefix).text();
  }
  if (tenant_ != nullptr) begin_part("tenant=") += tenant_->text;
  if (route_ != nullptr) begin_part("route=") += route_->text;
  if (method_ != nullptr) begin_part("method=") += method_->text;
  if (host_ != nullptr) begin_part("host=") += host_->text;
  if (counts_preflights_apart()) begin_part("preflight");
  if (out.size() == start) out += "everyone";
}

// A browser sends preflights unasked and without credentials. They must not spend what its
// source has for real requests.
bool CounterKey::counts_preflights_apart() const {
  return facts_.preflight && source_ && rule_.limit.kind != Kind::concurrency;
}

}  // namespace edgelimit
