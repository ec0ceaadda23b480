#include "rpc/refused_connection.h"

#include <nghttp2/nghttp2.h>

namespace edgelimit {
namespace {

constexpr std::size_t max_bytes = 16 << 10;
constexpr Nanos lifetime = 2s;

// nghttp2 copies both texts, and writes to neither.
nghttp2_nv field(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

}  // namespace

RefusedConnection::RefusedConnection(Loop& loop, Fd fd, std::string_view reason)
    : Task(loop), reason_(reason), deadline_(loop.now() + lifetime), timer_(loop, *this) {
  nghttp2_session_callbacks* made = nullptr;
  if (nghttp2_session_callbacks_new(&made) != 0) return;
  const Owned<nghttp2_session_callbacks, nghttp2_session_callbacks_del> callbacks(made);
  nghttp2_session_callbacks_set_on_frame_recv_callback(
      made, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        const bool is_call =
            frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
        return is_call ? static_cast<RefusedConnection*>(self)->refuse(frame->hd.stream_id) : 0;
      });
  nghttp2_session* session = nullptr;
  if (nghttp2_session_server_new(&session, made, this) != 0) return;
  session_.reset(session);
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, nullptr, 0);
  stream_.emplace(loop, std::move(fd), static_cast<Task*>(this));
  timer_.wake_at(deadline_);
}

void RefusedConnection::free_session(nghttp2_session* session) {
  nghttp2_session_del(session);
}

void RefusedConnection::run() {
  try {
    if (stream_ && loop().now() < deadline_ && answer_calls()) return;
  } catch (const std::bad_alloc&) {
    bytes_read_ = max_bytes;
  }
  stream_.reset();
  session_.reset();
}

bool RefusedConnection::answer_calls() {
  for (Buffer input; stream_->read(input, max_bytes - bytes_read_); input.clear()) {
    bytes_read_ += input.size();
    if (!input.empty() &&
        nghttp2_session_mem_recv(session_.get(),
                                 reinterpret_cast<const std::uint8_t*>(input.view().data()),
                                 input.size()) < 0) {
      return false;
    }
  }
  Buffer output;
  const std::uint8_t* frame = nullptr;
  for (long size = 0; (size = nghttp2_session_mem_send(session_.get(), &frame)) > 0;)
    output += {reinterpret_cast<const char*>(frame), static_cast<std::size_t>(size)};
  stream_->flush(output);
  return output.empty() && !stream_->ended() && bytes_read_ < max_bytes;
}

// What gRPC's protocol calls a trailers-only response. Status 7 is PERMISSION_DENIED.
int RefusedConnection::refuse(std::int32_t stream_id) {
  const std::array fields{field(":status", "200"), field("content-type", "application/grpc"),
                          field("grpc-status", "7"), field("grpc-message", reason_)};
  return nghttp2_submit_response(session_.get(), stream_id, fields.data(), fields.size(), nullptr);
}

}  // namespace edgelimit
