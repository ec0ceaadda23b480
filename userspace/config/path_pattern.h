#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace edgelimit {

// Whether `segment` fits `pattern`, in which * stands for any text.
bool fits_segment(std::string_view pattern, std::string_view segment);

// A prefix of whole segments, in lower case.
class PathPattern {
 public:
  static PathPattern parse(std::string_view text);

  // `path` is in lower case, and starts with a slash. Requests go through a PathIndex instead.
  bool matches(std::string_view path) const;
  // Whether it matches every path that `other` does.
  bool covers(const PathPattern& other) const;
  // False only if no path matches both.
  bool overlaps(const PathPattern& other) const;

  const std::vector<std::string>& segments() const { return segments_; }
  std::string text() const;

  bool operator==(const PathPattern&) const = default;

 private:
  std::vector<std::string> segments_;
};

// Whether each of `inner` is covered by one of `outer`.
bool covers_all(const std::vector<PathPattern>& outer, const std::vector<PathPattern>& inner);

}  // namespace edgelimit
