#pragma once

#include <thread>

#include "base/ticker.h"
#include "http/server.h"

namespace edgelimit {

// A thread with a loop of its own, and the services and listeners that it serves.
class HttpThread {
 public:
  explicit HttpThread(Ledger& ledger) : server_(loop_, ledger) {}
  HttpThread(const HttpThread&) = delete;
  HttpThread& operator=(const HttpThread&) = delete;
  ~HttpThread() {
    drain(0s);
    join();
  }

  Loop& loop() { return loop_; }
  Server& server() { return server_; }

  template <class Kind, class... Arguments>
  HttpService& add_service(Arguments&&... arguments) {
    return *services_.emplace_back(std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
  }

  void start(std::string name) {
    thread_ = std::thread([this, name = std::move(name)] {
      name_this_thread(name);
      loop_.run();
    });
  }

  void drain(Nanos patience) {
    loop_.post([this, patience] { server_.drain(patience); });
  }

  void join() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  Loop loop_;
  std::vector<std::unique_ptr<HttpService>> services_;
  Server server_;
  std::thread thread_;
};

}  // namespace edgelimit
