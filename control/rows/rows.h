// Builds the rows of `dump`, for the daemon, and for edgelimitctl when it reads the BPF maps
// itself.
#pragma once

#include <functional>

#include "control.pb.h"
#include "kernel/maps.h"

namespace edgelimit {

namespace api = control::v1;

// Gathers rows into batches. `send` returns false once nobody is listening.
class RowSink {
 public:
  explicit RowSink(std::function<bool(const api::Rows&)> send) : send_(std::move(send)) {}

  // The batch to which to add exactly one row.
  api::Rows& next() {
    if (count_++ % batch_size == 0) flush();
    return batch_;
  }

  void flush() {
    if (batch_.ByteSizeLong() != 0) open_ = open_ && send_(batch_);
    batch_.Clear();
  }

  bool is_open() const { return open_; }

 private:
  static constexpr std::size_t batch_size = 1000;

  std::function<bool(const api::Rows&)> send_;
  api::Rows batch_;
  std::size_t count_ = 0;
  bool open_ = true;
};

struct Thresholds {
  std::uint32_t limit;
  std::uint32_t slow_after;
  std::uint32_t block_after;
};

std::uint32_t seconds_until(Tick end, Tick now);
// The record with whatever has run out by `now` cleared.
el_source as_of(el_source record, Tick now);
// "blocked", "slowed", "exhausted", "counting" or "known", of a record that is `as_of` now.
std::string_view state_of(const el_source& record, const Thresholds& thresholds, Tick now);
std::uint32_t seconds_left(const el_source& record, const Thresholds& thresholds, Tick now);

// Everything in the maps, narrowed by the request's filter, state and limit.
void dump_kernel(const KernelMaps& maps, const api::DumpRequest& request, RowSink& sink);

// An ISO time, or empty for an entry that never expires.
std::string expiry_text(WallTime time);

}  // namespace edgelimit
