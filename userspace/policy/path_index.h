#pragma once

#include "config/path_pattern.h"
#include "policy/wildcard_set.h"

namespace edgelimit {

// Many patterns in a trie of their segments. Each segment of a path is read once, however many
// patterns there are, so a path costs its length plus the patterns that it matches in part.
class PathIndex {
 public:
  // Returns its number, which is below `size`. Equal patterns get the same number.
  std::uint32_t add(const PathPattern& pattern);
  // Call it after the last `add`.
  void finish();
  std::size_t size() const { return nodes_.size(); }

  // Appends the numbers of the patterns that `path` matches, each once.
  void find(std::string_view path, std::vector<std::uint32_t>& matched) const;

 private:
  struct Edge {
    std::string segment;
    std::uint32_t node;
    std::uint32_t wildcard = 0;  // its number among those at this depth
  };
  struct Node {
    std::vector<Edge> literal;  // ordered by length, then text
    std::vector<Edge> wild;     // ordered by number
    bool ends_pattern = false;
  };
  struct Scratch;

  // Node 0, the root, stands for none.
  static std::uint32_t literal_child(const Node& node, std::string_view segment);
  // Finds the rest from `node` on, where the path may take any number of ways at once.
  void find_branching(std::uint32_t node, std::size_t depth, std::string_view path,
                      std::vector<std::uint32_t>& matched) const;
  // Adds to the nodes reached those that `segment` leads to from the ones at `first` and after.
  void descend(std::size_t depth, std::size_t first, std::string_view segment,
               Scratch& scratch) const;
  static void follow_fitting(const Node& node, Scratch& scratch);

  std::vector<Node> nodes_{1};
  std::vector<WildcardSet> wildcards_;                                       // by depth
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> children_;  // until `finish`
};

}  // namespace edgelimit
