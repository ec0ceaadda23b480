#pragma once

#include <span>
#include <string>
#include <vector>

namespace edgelimit {

// Every path that some upstream could take a request's path for, in lower case.
//
// Servers differ on whether they decode before or after they route, and on what %2F, a backslash,
// a ;parameter, a doubled slash and a dot segment mean. Rather than model each, this applies every
// such step both ways. An ordinary path has one reading and costs one pass.
class PathReadings {
 public:
  static constexpr std::size_t max_readings = 128;
  static constexpr std::size_t max_bytes = 128 << 10;

  // `path` starts with a slash and has no query. Empty if the readings pass either limit, which
  // takes a path built to confuse. The result is valid until the next call.
  std::span<const std::string> of(std::string_view path);

 private:
  using Step = void (*)(std::string_view path, std::string& out);

  bool branch(Step step);

  std::vector<std::string> readings_ = std::vector<std::string>(max_readings + 1);
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace edgelimit
