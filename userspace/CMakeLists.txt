edgelimit_library(base base PUBLIC Boost::headers fmt::fmt Threads::Threads PRIVATE OpenSSL::Crypto)
edgelimit_library(resources resources PUBLIC base)
edgelimit_library(limiter limiter PUBLIC base)
edgelimit_library(policy policy PUBLIC limiter PRIVATE PkgConfig::tomlplusplus Boost::url absl::time)
edgelimit_library(identity identity PUBLIC policy
                  PRIVATE resources PkgConfig::cjose PkgConfig::libcurl Boost::json OpenSSL::Crypto spdlog::spdlog)
edgelimit_library(net net PUBLIC base OpenSSL::SSL)
edgelimit_library(http http PUBLIC net resources PRIVATE PkgConfig::libnghttp2)
edgelimit_library(telemetry telemetry PUBLIC policy PRIVATE Boost::json spdlog::spdlog)
edgelimit_library(fleet fleet PUBLIC policy PRIVATE net PkgConfig::hiredis spdlog::spdlog)
edgelimit_embed(fleet fleet/board.lua fleet/counter.lua)
edgelimit_library(admission admission PUBLIC fleet http identity telemetry)
edgelimit_library(shim shim PUBLIC admission PRIVATE spdlog::spdlog)
edgelimit_library(rpc rpc PUBLIC policy
                  PRIVATE net resources absl::synchronization Boost::url PkgConfig::grpc++ ${GRPC_REFLECTION}
                          PkgConfig::libnghttp2 spdlog::spdlog)
edgelimit_protos(hook_protos hook/check.proto hook/envoy.proto)
edgelimit_library(hook hook PUBLIC admission PRIVATE hook_protos rpc)
edgelimit_library(kernel kernel PUBLIC policy PRIVATE guard_skeleton PkgConfig::libxdp spdlog::spdlog)
edgelimit_library(store store PUBLIC policy PRIVATE PkgConfig::sqlite3 spdlog::spdlog)
edgelimit_library(replay replay PUBLIC admission PRIVATE absl::time Boost::json ZLIB::ZLIB)
edgelimit_library(manage manage PUBLIC kernel shim store
                  PRIVATE Boost::json PkgConfig::prometheus-cpp-core spdlog::spdlog)
edgelimit_library(daemon daemon PUBLIC policy
                  PRIVATE control_service hook manage rpc shim spdlog::spdlog)

add_executable(edgelimitd daemon/main.cpp)
target_link_libraries(edgelimitd PRIVATE daemon Boost::program_options)
