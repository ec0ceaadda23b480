// Plays a client's bytes to an HTTP session that has no socket and answers each request itself.
#pragma once

#include "base/text.h"
#include "http/session.h"
#include "tests/fuzz/fuzz.h"

namespace edgelimit {

struct Transcript {
  struct Request {
    std::string method;
    std::string target;
    std::string body;

    bool operator==(const Request&) const = default;
  };

  std::vector<Request> served;  // those that were sound and arrived whole
  std::size_t started = 0;
  std::size_t in_progress = 0;
  std::string output;
};

// Whatever is in a head is written to the upstream as it is.
inline void require_safe_to_forward(const Head& head) {
  using namespace std::string_view_literals;
  const auto is_word = [](std::string_view text) {
    return std::ranges::none_of(text, [](char c) { return c == ' ' || is_control(c); });
  };
  require(is_word(head.method()) && is_word(head.target()), "the request line has three parts");
  for (std::size_t i = 0; i < head.size(); ++i) {
    const Head::Field field = head[i];
    require(!field.name.empty() && is_word(field.name) &&
                field.name.find(':') == std::string_view::npos &&
                field.value.find_first_of("\r\n\0"sv) == std::string_view::npos,
            "a field is one line");
  }
}

class RecordingExchange final : public Exchange {
 public:
  explicit RecordingExchange(Transcript& transcript) : transcript_(transcript) {}

  void start() override {
    require(!std::exchange(started_, true), "a request starts once");
    ++transcript_.started;
    ++transcript_.in_progress;
    if (client.fault != 0) return answer(client.fault, "", "");
    require(fault_in(request.head) == 0, "a request with no fault is sound");
    require(!request.head.is_repeated(Header::content_length) &&
                !(request.length && request.head.has(Header::transfer_encoding)),
            "a request is framed in one way");
    require_safe_to_forward(request.head);
    to_session.wants_body = true;
  }

  bool advance() override {
    if (response.ended || (request.body.empty() && !request.ended)) return false;
    body_ += request.body.view();
    request.body.clear();
    require(body_.size() <= request.length.value_or(body_.size()), "a body keeps to its length");
    if (!request.ended) return true;
    require(body_.size() == request.length.value_or(body_.size()), "a body fills its length");
    require_safe_to_forward(request.trailers);
    transcript_.served.push_back(
        {std::string(request.head.method()), std::string(request.head.target()), body_});
    answer(200, "text/plain", body_);
    return true;
  }

  void finish() override {
    if (std::exchange(started_, false)) --transcript_.in_progress;
    body_.clear();
  }

 private:
  Transcript& transcript_;
  std::string body_;
  bool started_ = false;
};

class RecordingService final : public HttpService, public Wakeable {
 public:
  void wake() override {}

  Transcript transcript;

 private:
  std::unique_ptr<Exchange> make_exchange() override {
    return std::make_unique<RecordingExchange>(transcript);
  }
};

// The client sends `input` in pieces of `piece` bytes, and then goes silent.
inline Transcript converse(decltype(make_http1_session) make_session, std::string_view input,
                           std::size_t piece, bool from_proxy) {
  RecordingService service;
  Ledger ledger;
  Channel channel{service, ledger, service, {.address = {}, .shared = from_proxy}};
  Instant now{1h};
  std::unique_ptr<Session> session = make_session(channel, now);
  const auto settle = [&] {
    for (int steps = 0; session->pump(now) || !channel.out.empty(); ++steps) {
      require(steps < 100'000, "a session comes to rest");
      service.transcript.output += channel.out.view();
      channel.out.clear();
    }
    session->account(now);
  };
  while (!input.empty() && channel.close == Channel::Close::no) {
    const std::string_view next = input.substr(0, std::min(piece, channel.in.room()));
    require(!next.empty(), "a session that is at rest has room for input");
    channel.in += next;
    input.remove_prefix(next.size());
    settle();
  }
  for (int sweeps = 0; channel.close == Channel::Close::no; ++sweeps) {
    require(sweeps < 10, "a silent client is let go");
    now += 2min;
    session->sweep(now, {});
    settle();
  }
  session.reset();
  require(service.transcript.in_progress == 0, "every request that starts is finished");
  return std::move(service.transcript);
}

}  // namespace edgelimit
