#pragma once

#include <boost/container/static_vector.hpp>

#include "net/socket_ring.h"

namespace edgelimit {

class BatchedSocket;

// The sockets of one loop that have a small read or write to make. Entering the kernel costs about
// as much as such a transfer, so they are made together.
class SocketBatch {
 public:
  // The size of a small transfer.
  static constexpr std::size_t max_bytes = 4 << 10;

  explicit SocketBatch(SocketRing::Method method) : ring_(method) {}

  bool uses_io_uring() const { return ring_.uses_io_uring(); }

  // The loop has heard something about the socket. Call `read` before any socket is destroyed.
  void on_event(BatchedSocket& socket);
  void read();

  // The socket has deferred bytes. A full batch is written first.
  void add_write(BatchedSocket& socket);
  void remove_write(BatchedSocket& socket);
  void write();

 private:
  using Sockets = boost::container::static_vector<BatchedSocket*, SocketRing::capacity>;
  using Transfers = boost::container::static_vector<Transfer, SocketRing::capacity>;

  SocketRing ring_;
  Sockets readers_;
  Sockets writers_;
};

}  // namespace edgelimit
