#include "store/stored_bans.h"

#include "base/error.h"
#include "base/ticker.h"

namespace edgelimit {
namespace {

TableFile::Shape ban_shape(const el_geometry& geometry) {
  return {geometry, BanTable::bytes_for(geometry), BanTable::bytes_for(geometry)};
}

}  // namespace

StoredBans::StoredBans(const std::filesystem::path& path, const el_geometry& geometry, WallTime now,
                       std::span<ProcessMutex> locks,
                       const std::function<void()>& before_replacing) {
  std::optional<TableFile> old = TableFile::open(path, ban_shape);
  const bool fits = old && old->geometry() == geometry;
  file_ = std::make_unique<TableFile>(fits ? *std::exchange(old, {})
                                           : TableFile::create(path, ban_shape(geometry)));
  table_ = std::make_unique<BanTable>(file_->bytes(), geometry, locks);
  if (fits) table_->mend_header(now);
  if (old) {
    before_replacing();
    BanTable earlier(old->bytes(), old->geometry());
    earlier.mend_header(now);
    table_->absorb(earlier, now);
  }
  if (!fits) file_->install();
  syncer_ = start_ticker("ban-sync", 500ms, [this] { sync_if_due(); });
}

// Each ban dirties a page or two. Pausing in proportion to their number keeps a crowd that earns
// bans from keeping the disk busy.
void StoredBans::sync_if_due() {
  constexpr Nanos pause_for_each = 4ms;
  constexpr std::uint64_t most_counted = 30s / pause_for_each;
  const std::uint64_t writes = table_->writes();
  const Instant now = Now::read().steady;
  if (writes == synced_writes_ || now < next_sync_) return;
  sync_error_ = file_->sync();
  // At a start the count includes all that earlier runs wrote.
  if (synced_writes_ != 0) {
    next_sync_ =
        now + pause_for_each * static_cast<int>(std::min(writes - synced_writes_, most_counted));
  }
  if (sync_error_ == 0) synced_writes_ = writes;
}

std::string StoredBans::problem() const {
  return sync_error_ == 0 ? "" : "bans cannot be written to disk: " + errno_text(sync_error_);
}

}  // namespace edgelimit
