#include "net/stream.h"

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/error.h"

namespace edgelimit {

Stream::Stream(Loop& loop, Fd fd, Wakeable* owner) : fd_(std::move(fd)), readiness_{owner} {
  if (!loop.watch(fd_.get(), readiness_)) {
    error_ = errno;
    failed_ = ended_ = cut_short_ = true;
  }
}

void Stream::start_tls(TlsSession session) {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    BIO_meth_set_read(made, [](BIO* bio, char* data, int size) {
      BIO_clear_retry_flags(bio);
      const long count =
          static_cast<Stream*>(BIO_get_data(bio))->receive({data, static_cast<std::size_t>(size)});
      if (count < 0 && errno == EAGAIN) BIO_set_retry_read(bio);
      if (count == 0) BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
      return static_cast<int>(count);
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* data, int size) {
      BIO_clear_retry_flags(bio);
      const long count =
          static_cast<Stream*>(BIO_get_data(bio))->send({data, static_cast<std::size_t>(size)});
      if (count < 0 && errno == EAGAIN) BIO_set_retry_write(bio);
      return static_cast<int>(count);
    });
    BIO_meth_set_ctrl(made, [](BIO* bio, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ||
                     (command == BIO_CTRL_EOF && BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0)
                 ? 1
                 : 0;
    });
    return made;
  }();
  BIO* bio = session ? BIO_new(method) : nullptr;
  if (bio == nullptr) {
    error_ = ENOMEM;
    failed_ = ended_ = cut_short_ = true;
    return;
  }
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  tls_ = std::move(session);
  SSL_set_bio(tls_.get(), bio, bio);
}

bool Stream::establish() {
  if (failed() || (!readiness_.writable && sent_ == 0)) return false;
  if (!tls_) return true;
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_.get());
  tls_has_more_ = result == 1;
  if (result != 1 && !tls_would_block(result)) failed_ = ended_ = true;
  return result == 1;
}

bool Stream::read_some(Buffer& into, std::size_t most) {
  const std::span<char> space = into.prepare(most);
  long count = 0;
  bool blocked = false;
  if (tls_) {
    count = SSL_read(tls_.get(), space.data(), static_cast<int>(space.size()));
    blocked = count <= 0 && tls_would_block(static_cast<int>(count));
    // After a block, a half-read record stays pending until the socket has more.
    tls_has_more_ = count > 0 && SSL_has_pending(tls_.get()) == 1;
    if (count <= 0 && !blocked) ERR_clear_error();
  } else {
    count = receive(space);
    blocked = count < 0 && errno == EAGAIN;
  }
  into.commit(static_cast<std::size_t>(std::max(count, 0L)));
  if (count <= 0 && !blocked) {
    ended_ = true;
    cut_short_ = count < 0 || error_ != 0;
    failed_ |= cut_short_;
  }
  return !blocked;
}

std::size_t Stream::write(std::string_view bytes) {
  if (!readiness_.writable || failed_) return 0;
  if (!tls_) return static_cast<std::size_t>(std::max(send(bytes), 0L));
  const int count = SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()));
  if (count <= 0 && !tls_would_block(count)) {
    failed_ = true;
    ERR_clear_error();
  }
  return static_cast<std::size_t>(std::max(count, 0));
}

void Stream::finish_writing() {
  if (tls_ && !failed() && SSL_shutdown(tls_.get()) < 0) ERR_clear_error();
  ::shutdown(fd_.get(), SHUT_WR);
}

void Stream::reset_on_close() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(fd_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

std::string_view Stream::peek(std::span<char> space) {
  const long count =
      readiness_.readable ? ::recv(fd_.get(), space.data(), space.size(), MSG_PEEK) : 0;
  return {space.data(), static_cast<std::size_t>(std::max(count, 0L))};
}

void Stream::skip(std::size_t bytes) {
  Buffer skipped;
  read_some(skipped, bytes);
}

std::string Stream::failure() const {
  int code = error_;
  socklen_t size = sizeof(code);
  if (code == 0) ::getsockopt(fd_.get(), SOL_SOCKET, SO_ERROR, &code, &size);
  if (code != 0) return errno_text(code);
  return tls_ ? tls_failure(*tls_) : "connection closed";
}

std::uint64_t Stream::acknowledged() const {
  int queued = 0;
  ::ioctl(fd_.get(), SIOCOUTQ, &queued);
  // A FIN counts as a byte there.
  return sent_ - std::min(sent_, static_cast<std::uint64_t>(queued));
}

bool Stream::measure_queues() {
  if (std::exchange(sent_when_measured_, sent_) == sent_ && !readiness_.readable &&
      queued_bytes_ == 0) {
    return false;
  }
  std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof(figures);
  ::getsockopt(fd_.get(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
  const std::uint32_t bytes = figures[SK_MEMINFO_RMEM_ALLOC] + figures[SK_MEMINFO_WMEM_QUEUED];
  return std::exchange(queued_bytes_, bytes) != bytes;
}

// `receive` and `send` bypass the C library, whose wrappers spend two atomic operations on thread
// cancellation, which nothing here uses.
long Stream::receive(std::span<char> space) {
  errno = EAGAIN;
  if (!readiness_.readable) return -1;
  const long count =
      ::syscall(SYS_recvfrom, fd_.get(), space.data(), space.size(), 0, nullptr, nullptr);
  if (count < 0 && errno != EAGAIN) error_ = errno;
  // A short read has drained the socket, and whatever comes next is a new edge. A hang-up that
  // has been announced already will not be announced again.
  if (count < static_cast<long>(space.size())) readiness_.readable = readiness_.hung_up;
  return count;
}

long Stream::send(std::string_view bytes) {
  errno = EAGAIN;
  if (!readiness_.writable) return -1;
  const long count =
      ::syscall(SYS_sendto, fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL, nullptr, 0);
  if (count >= 0) {
    sent_ += static_cast<std::uint64_t>(count);
  } else if (errno == EAGAIN) {
    readiness_.writable = false;
  } else {
    error_ = errno;
    failed_ = true;
  }
  return count;
}

// Asks the session rather than SSL_get_error, which would need the error queue cleared first.
bool Stream::tls_would_block(int result) {
  return result < 0 && error_ == 0 && (SSL_want_read(tls_.get()) || SSL_want_write(tls_.get())) &&
         BIO_should_retry(SSL_get_rbio(tls_.get()));
}

}  // namespace edgelimit
