#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"

namespace edgelimit {

// GET requests with libcurl, all on one thread of its own.
class Fetcher {
 public:
  static constexpr std::size_t max_reply_bytes = 1 << 20;

  struct Request {
    std::string url;
    std::vector<std::string> headers;
    Nanos timeout;
    std::string authorities;  // PEM; if empty, the system's
    // It carries a client's credential, so it must follow no redirect and use no proxy.
    bool confidential = false;
  };

  struct Reply {
    long status = 0;  // 0 if there was no answer, and `error` says why
    std::string error{};
    std::map<std::string, std::string> headers{};  // by lower-case name
    std::string body{};                            // empty unless the status is 2xx
  };

  // One that throws bad_alloc is called again, with a reply that says so, until it returns.
  using Callback = std::function<void(const Reply&)>;

  // How many credential checks the process's descriptors allow.
  static std::size_t max_checks_at_once();

  Fetcher();
  ~Fetcher();

  // Does the fetching, and calls the callbacks, until `stop`.
  void run();
  void stop();

  void fetch(Request request, Callback done);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace edgelimit
