#pragma once

#include <map>

#include "policy/substring_index.h"

namespace edgelimit {

// Path segments with stars in them, all matched at once against one segment of a request.
//
// With a slash put at both ends of each, `v*-beta*` fits a segment if the words `/v` and `-beta`
// occur in it in that order. One pass finds all the words, and a trie of the wildcards' words is
// then followed as far as they occur. So the cost is the segment's length, plus the wildcards that
// fit it in part.
class WildcardSet {
 public:
  // Returns its number, counted from 0. The same text gets the same number.
  std::uint32_t add(const std::string& wildcard);
  // Call it after the last `add`.
  void finish();
  std::size_t size() const { return numbers_.size(); }

  // Appends the numbers of those that fit.
  void find(std::string_view segment, std::vector<std::uint32_t>& fitting) const;

 private:
  struct Edge {
    std::uint32_t word;
    std::uint32_t node;
  };
  struct Node {
    std::vector<Edge> edges;  // ordered by word
    std::vector<std::uint32_t> wildcards;
  };

  std::map<std::string, std::uint32_t> numbers_;
  std::vector<Node> nodes_;
  SubstringIndex words_;
};

}  // namespace edgelimit
