#include "identity/signature_budget.h"

namespace edgelimit {
namespace {

constexpr unsigned source_percent = 2;
constexpr Nanos source_burst = 50ms;
constexpr unsigned total_percent = 25;
constexpr Nanos total_burst = 250ms;
constexpr Nanos remembered_for = 1min;

}  // namespace

Nanos SignatureBudget::Debt::left(Instant now, unsigned percent) const {
  return std::max(amount - std::max(now - since, 0ns) / 100 * percent, 0ns);
}

Digest SignatureBudget::digest_of(Source source) const {
  return keyed_sha256(key_, {reinterpret_cast<const char*>(&source.key), sizeof(source.key)});
}

bool SignatureBudget::allows(Source source, Instant now) {
  const std::optional<Debt> own = by_source_.find(digest_of(source));
  if (own && own->left(now, source_percent) > source_burst) return false;
  const bool suspect = own && now - own->since < remembered_for;
  const std::scoped_lock lock(mutex_);
  // Suspects stop early, which leaves the rest of the debt for sources with a clean record.
  if (in_all_.left(now, total_percent) <= (suspect ? 1 : 4) * total_burst) return true;
  refused_.add(source, now);
  return false;
}

void SignatureBudget::charge(Source source, Nanos wasted, Instant now) {
  const Digest digest = digest_of(source);
  const std::scoped_lock lock(mutex_);
  const auto add = [&](const Debt& debt, unsigned percent) {
    return Debt{debt.left(now, percent) + wasted, std::max(now, debt.since)};
  };
  in_all_ = add(in_all_, total_percent);
  by_source_.assign(digest, add(by_source_.find(digest).value_or(Debt{}), source_percent));
}

std::string SignatureBudget::problem(Instant now) {
  const std::scoped_lock lock(mutex_);
  const std::string refused = refused_.summary(now);
  return refused.empty() ? "" : "so many JWTs are forged that some go unchecked: " + refused;
}

}  // namespace edgelimit
