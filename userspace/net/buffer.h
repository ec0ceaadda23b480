#pragma once

#include <cstring>
#include <span>
#include <string_view>

namespace edgelimit {

// A queue of bytes. It holds memory only while it holds bytes, borrowed from a pool of its thread,
// so an idle connection costs no buffer and a busy one no allocation.
class Buffer {
 public:
  // Producers stop at this size, which is what carries back-pressure from one socket to the other.
  static constexpr std::size_t high_water = 32 << 10;

  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { clear(); }

  std::string_view view() const { return {data_ + begin_, size()}; }
  std::size_t size() const { return end_ - begin_; }
  bool empty() const { return end_ == begin_; }
  std::size_t room(std::size_t limit = high_water) const {
    return size() < limit ? limit - size() : 0;
  }
  // The memory that it holds.
  std::size_t capacity() const { return capacity_; }
  // Shrinks a buffer that is less than half full. Call it before the buffer is left waiting.
  void compact() {
    if (size() < capacity_ / 2) move_to_new_block(size());
  }

  // Space for `bytes` more; `commit` says how many were written.
  std::span<char> prepare(std::size_t bytes) {
    if (capacity_ - end_ < bytes) make_room(bytes);
    return {data_ + end_, bytes};
  }

  void commit(std::size_t bytes) {
    end_ += bytes;
    if (empty()) clear();
  }

  Buffer& operator+=(std::string_view bytes) {
    if (!bytes.empty()) std::memcpy(prepare(bytes.size()).data(), bytes.data(), bytes.size());
    end_ += bytes.size();
    return *this;
  }

  void consume(std::size_t bytes) {
    begin_ += bytes;
    if (empty()) clear();
  }

  void clear() {
    if (data_ != nullptr) release();
  }

  // Frees a sixteenth of this thread's unused memory.
  static void shrink_pool();

 private:
  void make_room(std::size_t bytes);
  void move_to_new_block(std::size_t capacity);
  void release() noexcept;

  char* data_ = nullptr;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace edgelimit
