#include "resources/holding.h"

namespace edgelimit {

void Holding::assign(Ledger& ledger, const Holder& holder, std::string_view name,
                     const Amounts& amounts) {
  const Amounts kept = amounts;  // it may be our own, which releasing clears
  release();
  holder_total_ = ledger.change(holder, name, 1, {}, kept);
  ledger_ = &ledger;
  holder_ = holder;
  amounts_ = kept;
  memory_of_all_ = ledger.used(Resource::memory);
}

void Holding::release() noexcept {
  if (ledger_ == nullptr) return;
  std::exchange(ledger_, nullptr)->change(holder_, {}, -1, amounts_, {});
  amounts_ = holder_total_ = {};
}

void Holding::enter(const Amounts& amounts) {
  holder_total_ = ledger_->change(holder_, {}, 0, amounts_, amounts);
  amounts_ = amounts;
  memory_of_all_ = ledger_->used(Resource::memory);
}

std::optional<Resource> Holding::find_unfair_use(Pressure least, Instant now) {
  refresh();
  for (const Resource resource : all_resources) {
    if (amounts_[resource] == 0 || ledger_->pressure(resource) < least) continue;
    const Use use{holder_.kind, holder_.known, holder_total_[resource],
                  holder_total_.of_newcomers(resource)};
    if (ledger_->shares_of(resource, now).is_exceeded_by(use, amounts_.newcomers_memory != 0))
      return resource;
  }
  return std::nullopt;
}

}  // namespace edgelimit
