#include "upstream/health_checks.h"

#include <fmt/format.h>

#include <map>

#include "base/curl_setup.h"
#include "base/out_of_memory.h"

namespace edgelimit {
namespace {

// Each check holds a descriptor, out of those that are kept from clients.
constexpr std::size_t max_checks_at_once = 32;
constexpr Nanos shortest_timeout = 1s;
constexpr Nanos longest_timeout = 5s;

// gRPC's standard health service. Its request for the whole server is an empty message, and the
// good answer has `status = SERVING`.
constexpr std::string_view grpc_path = "/grpc.health.v1.Health/Check";
constexpr std::array<char, 5> grpc_request{};
constexpr std::string_view grpc_serving{"\0\0\0\0\2\x08\1", 7};

// One request to one server, on a connection of its own.
class Check {
 public:
  Check(CURLM* multi, const CheckedPools& all, const UpstreamSetup& pool, const Backend& backend)
      : multi_(multi), is_grpc_(pool.spec.health->path == grpc_path) {
    if (!handle_) throw std::bad_alloc();
    address(pool.spec, backend);
    if (is_grpc_) {
      append_line(headers_, "Content-Type: application/grpc");
      append_line(headers_, "TE: trailers");
      set(CURLOPT_POSTFIELDSIZE, static_cast<long>(grpc_request.size()));
      set(CURLOPT_COPYPOSTFIELDS, grpc_request.data());
    }
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_USERAGENT, "edgelimit health check");
    set(CURLOPT_PROXY, "");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FORBID_REUSE, 1L);
    set(CURLOPT_FRESH_CONNECT, 1L);
    set(CURLOPT_TIMEOUT_MS,
        static_cast<long>(std::clamp(pool.spec.health->every, shortest_timeout, longest_timeout) /
                          1ms));
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_PRIVATE, &backend);
    set(CURLOPT_SSL_VERIFYPEER, all.verify ? 1L : 0L);
    set(CURLOPT_SSL_VERIFYHOST, all.verify ? 2L : 0L);
    // With a folder of authorities, libcurl would parse the system's file again for every check.
    set(CURLOPT_CAPATH, nullptr);
    if (!all.authorities.empty()) {
      std::string authorities = all.authorities;
      curl_blob blob{authorities.data(), authorities.size(), CURL_BLOB_COPY};
      set(CURLOPT_CAINFO_BLOB, &blob);
    }
    if (curl_multi_add_handle(multi, handle_.get()) != CURLM_OK) throw std::bad_alloc();
  }
  Check(const Check&) = delete;
  Check& operator=(const Check&) = delete;
  ~Check() { curl_multi_remove_handle(multi_, handle_.get()); }

  // Empty if it passed.
  std::string failure(CURLcode result) const {
    if (result != CURLE_OK) return curl_easy_strerror(result);
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status < 200 || status >= 400) return fmt::format("it answered {}", status);
    const bool serving = std::string_view(body_.data(), body_size_) == grpc_serving;
    return is_grpc_ && !serving ? "it did not answer SERVING" : "";
  }

 private:
  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    Check& check = *static_cast<Check*>(self);
    check.body_size_ +=
        std::string_view(data, size)
            .copy(check.body_.data() + check.body_size_, check.body_.size() - check.body_size_);
    return size;
  }

  void set(CURLoption option, auto value) { set_curl_option(handle_.get(), option, value); }

  // It goes to the backend's very address, under the names that clients' requests bear.
  void address(const PoolSpec& spec, const Backend& backend) {
    const Url& url = backend.url;
    const bool renamed = url.tls && !spec.server_name.empty();
    set(CURLOPT_URL, fmt::format("{}://{}{}", url.tls ? "https" : "http",
                                 renamed ? spec.server_name : url.authority, spec.health->path)
                         .c_str());
    append_line(headers_, "Host: " + own_host_for(spec, url));
    if (url.http2)
      set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE));
    if (backend.endpoint.is_unix()) {
      set(CURLOPT_UNIX_SOCKET_PATH, backend.endpoint.path.c_str());
    } else {
      append_line(connect_to_, "::" + backend.endpoint.text());
      set(CURLOPT_CONNECT_TO, connect_to_.get());
    }
  }

  CURLM* multi_;
  bool is_grpc_;
  std::array<char, grpc_serving.size() + 1> body_{};  // only its start
  std::size_t body_size_ = 0;
  CurlList headers_;
  CurlList connect_to_;
  Owned<CURL, curl_easy_cleanup> handle_{curl_easy_init()};
};

class HealthChecks {
 public:
  CURLM* multi() const { return multi_.get(); }

  // Starts those that are due, and returns when the next will be.
  Instant start_due(const CheckedPools& all, Instant now) {
    std::vector<std::pair<Server*, const UpstreamSetup*>> waiting;
    for (const UpstreamSetup& pool : all.pools) {
      for (const auto& backend : pool.upstreams->backends()) {
        Server& server = servers_[backend.get()];
        server.backend = backend;
        server.listed_at = now;
        if (!server.check) waiting.emplace_back(&server, &pool);
      }
    }
    std::erase_if(servers_, [&](const auto& entry) { return entry.second.listed_at != now; });
    std::ranges::sort(waiting, {}, [](const auto& each) { return each.first->due; });
    std::size_t running = servers_.size() - waiting.size();
    auto failing = static_cast<std::size_t>(std::ranges::count_if(
        servers_, [](const auto& entry) { return entry.second.check && entry.second.failed; }));
    for (const auto& [server, pool] : waiting) {
      if (server->due > now) return server->due;
      // Checks of silent servers take their whole time, and must leave room for the others.
      if (server->failed && failing++ >= max_checks_at_once / 2) continue;
      if (running++ >= max_checks_at_once) break;
      server->due = now + pool->spec.health->every;
      server->check = std::make_unique<Check>(multi(), all, *pool, *server->backend);
    }
    return Instant::max();
  }

  void collect_finished() {
    int count = 0;
    curl_multi_perform(multi(), &count);
    while (const CURLMsg* message = curl_multi_info_read(multi(), &count)) {
      char* key = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &key);
      Server& server = servers_.at(reinterpret_cast<const Backend*>(key));
      const std::unique_ptr<Check> check = std::move(server.check);
      const std::string failure = check->failure(message->data.result);
      server.failed = !failure.empty();
      server.backend->on_health_check(failure);
    }
  }

 private:
  struct Server {
    std::shared_ptr<Backend> backend;
    Instant listed_at;
    Instant due;
    bool failed = false;  // its last check
    std::unique_ptr<Check> check;
  };

  Owned<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
  std::map<const Backend*, Server> servers_;
};

}  // namespace

void run_health_checks(const std::stop_token& stop, const std::function<CheckedPools()>& current) {
  HealthChecks checks;
  const std::stop_callback wake(stop, [&] { curl_multi_wakeup(checks.multi()); });
  while (!stop.stop_requested() && checks.multi() != nullptr) {
    Nanos pause = 1s;
    unless_out_of_memory([&] {
      checks.collect_finished();
      const Instant now = std::chrono::steady_clock::now();
      pause = std::min(now + pause, checks.start_due(current(), now)) - now;
    });
    curl_multi_poll(checks.multi(), nullptr, 0, static_cast<int>(pause / 1ms) + 1, nullptr);
  }
}

}  // namespace edgelimit
