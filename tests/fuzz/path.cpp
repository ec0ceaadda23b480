// Whatever a few kinds of server make of a path, a rule for that path applies to the request.
#include <array>

#include "base/text.h"
#include "policy/path_readings.h"
#include "tests/fuzz/fuzz.h"

namespace edgelimit {
namespace {

struct Server {
  bool decodes_slashes;
  bool turns_backslashes;
  bool strips_parameters;
  bool merges_slashes;
};

constexpr std::array servers{Server{true, false, false, true},   // like nginx
                             Server{false, true, false, false},  // like ASP.NET
                             Server{true, false, true, true}};   // like a servlet container

std::string decoded(std::string_view path, const Server& server) {
  std::string out;
  bool in_parameter = false;
  for (std::size_t at = 0; at < path.size(); ++at) {
    char c = path[at];
    in_parameter = c != '/' && (in_parameter || (c == ';' && server.strips_parameters));
    if (in_parameter) continue;
    if (c == '%' && path.size() - at >= 3) {
      const auto byte = parse_number<unsigned char>(path.substr(at + 1, 2), 16);
      if (byte && (server.decodes_slashes || (*byte != '/' && *byte != '\\'))) {
        c = static_cast<char>(*byte);
        at += 2;
      }
    }
    out += c == '\\' && server.turns_backslashes ? '/' : to_lower(c);
  }
  return out;
}

std::string routed(std::string_view path, const Server& server) {
  const std::string text = decoded(path, server);
  std::vector<std::string_view> kept;
  for (std::string_view rest = std::string_view(text).substr(1); !rest.empty();) {
    const std::string_view segment = take_until(rest, '/');
    if (segment == "..") {
      if (!kept.empty()) kept.pop_back();
    } else if (segment != "." && !(segment.empty() && server.merges_slashes)) {
      kept.push_back(segment);
    }
  }
  std::string out;
  for (const std::string_view segment : kept) (out += '/') += segment;
  return out;
}

std::string_view without_final_slashes(std::string_view path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

}  // namespace

void fuzz(std::string_view input) {
  static PathReadings reader;
  const std::string path = "/" + std::string(take_until(input, '?'));
  const auto readings = reader.of(path);
  if (readings.empty()) return;
  require(readings.size() <= PathReadings::max_readings, "the readings are bounded");
  require(readings.front() == lowered(path), "the path as it was sent is one of them");
  for (const std::string& reading : readings) {
    require(reading.starts_with('/') && reading == lowered(reading), "each is a lower-case path");
    require(reading.size() <= path.size(), "none is longer than the path");
  }
  for (const Server& server : servers) {
    const std::string theirs = routed(path, server);
    require(std::ranges::count(readings, without_final_slashes(theirs), without_final_slashes) != 0,
            "a server's reading is among ours");
  }
}

}  // namespace edgelimit
