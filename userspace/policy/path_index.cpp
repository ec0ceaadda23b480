#include "policy/path_index.h"

#include <utility>

namespace edgelimit {
namespace {

// Up to this many wildcards, times the bytes of a segment, trying each costs less than a search.
constexpr std::size_t max_plain_work = 64;

// Lengths settle most comparisons, and segments are too short for memcmp to pay.
std::strong_ordering compare(std::string_view a, std::string_view b) {
  std::strong_ordering order = a.size() <=> b.size();
  for (std::size_t i = 0; std::is_eq(order) && i < a.size(); ++i) order = a[i] <=> b[i];
  return order;
}

std::string_view take_segment(std::string_view& path) {
  path.remove_prefix(1);
  return take_while(path, [](char c) { return c != '/'; });
}

}  // namespace

struct PathIndex::Scratch {
  std::vector<std::uint32_t> reached;  // nodes, depth by depth
  std::vector<std::uint32_t> fitting;  // the wildcards that fit the segment at hand
  std::vector<bool> fits;              // the same, by number
};

std::uint32_t PathIndex::add(const PathPattern& pattern) {
  wildcards_.resize(std::max(wildcards_.size(), pattern.segments().size()));
  std::uint32_t at = 0;
  for (std::size_t depth = 0; depth < pattern.segments().size(); ++depth) {
    const std::string& segment = pattern.segments()[depth];
    const auto [child, is_new] = children_.try_emplace({at, segment}, nodes_.size());
    if (is_new) {
      if (segment.find('*') == std::string::npos) {
        nodes_[at].literal.push_back({segment, child->second});
      } else {
        nodes_[at].wild.push_back({segment, child->second, wildcards_[depth].add(segment)});
      }
      nodes_.emplace_back();
    }
    at = child->second;
  }
  nodes_[at].ends_pattern = true;
  return at;
}

void PathIndex::finish() {
  children_.clear();
  for (WildcardSet& wildcards : wildcards_) wildcards.finish();
  for (Node& node : nodes_) {
    std::ranges::sort(node.literal, [](const Edge& a, const Edge& b) {
      return std::is_lt(compare(a.segment, b.segment));
    });
    std::ranges::sort(node.wild, {}, &Edge::wildcard);
  }
}

std::uint32_t PathIndex::literal_child(const Node& node, std::string_view segment) {
  for (std::span edges(node.literal); !edges.empty();) {
    const std::size_t middle = edges.size() / 2;
    const std::strong_ordering order = compare(edges[middle].segment, segment);
    if (std::is_eq(order)) return edges[middle].node;
    edges = std::is_lt(order) ? edges.subspan(middle + 1) : edges.first(middle);
  }
  return 0;
}

// An ordinary path takes one way down the trie, and that needs no lists.
void PathIndex::find(std::string_view path, std::vector<std::uint32_t>& matched) const {
  std::uint32_t at = 0;
  for (std::size_t depth = 0;; ++depth) {
    const Node& node = nodes_[at];
    if (node.ends_pattern) matched.push_back(at);
    if (path.empty() || (node.literal.empty() && node.wild.empty())) return;
    std::string_view rest = path;
    const std::string_view segment = take_segment(rest);
    std::uint32_t next = literal_child(node, segment);
    bool branches = node.wild.size() * (segment.size() + 1) > max_plain_work;
    for (auto edge = node.wild.begin(); !branches && edge != node.wild.end(); ++edge) {
      if (fits_segment(edge->segment, segment)) branches = std::exchange(next, edge->node) != 0;
    }
    if (branches) find_branching(at, depth, path, matched);
    if (branches || next == 0) return;
    at = next;
    path = rest;
  }
}

void PathIndex::find_branching(std::uint32_t node, std::size_t depth, std::string_view path,
                               std::vector<std::uint32_t>& matched) const {
  thread_local Scratch scratch;
  std::vector<std::uint32_t>& reached = scratch.reached;
  reached.assign(1, node);
  for (std::size_t first = 0; depth < wildcards_.size() && first < reached.size() && !path.empty();
       ++depth) {
    descend(depth, std::exchange(first, reached.size()), take_segment(path), scratch);
  }
  for (const std::uint32_t each : std::span(reached).subspan(1)) {
    if (nodes_[each].ends_pattern) matched.push_back(each);
  }
}

void PathIndex::descend(std::size_t depth, std::size_t first, std::string_view segment,
                        Scratch& scratch) const {
  const WildcardSet& wildcards = wildcards_[depth];
  const std::size_t end = scratch.reached.size();
  const std::size_t plain_work = (segment.size() + 1) * (end - first);
  bool searched = false;
  for (std::size_t at = first; at < end; ++at) {
    const Node& node = nodes_[scratch.reached[at]];
    if (const std::uint32_t child = literal_child(node, segment)) scratch.reached.push_back(child);
    if (node.wild.size() * plain_work <= max_plain_work) {
      for (const Edge& edge : node.wild) {
        if (fits_segment(edge.segment, segment)) scratch.reached.push_back(edge.node);
      }
      continue;
    }
    if (!std::exchange(searched, true)) {
      scratch.fitting.clear();
      wildcards.find(segment, scratch.fitting);
      scratch.fits.assign(wildcards.size(), false);
      for (const std::uint32_t wildcard : scratch.fitting) scratch.fits[wildcard] = true;
    }
    follow_fitting(node, scratch);
  }
}

// Going through every edge is cheapest, unless far fewer wildcards fit.
void PathIndex::follow_fitting(const Node& node, Scratch& scratch) {
  constexpr std::size_t cost_of_a_search = 8;
  if (node.wild.size() <= scratch.fitting.size() * cost_of_a_search) {
    for (const Edge& edge : node.wild) {
      if (scratch.fits[edge.wildcard]) scratch.reached.push_back(edge.node);
    }
    return;
  }
  for (const std::uint32_t wildcard : scratch.fitting) {
    const auto edge = std::ranges::lower_bound(node.wild, wildcard, {}, &Edge::wildcard);
    if (edge != node.wild.end() && edge->wildcard == wildcard)
      scratch.reached.push_back(edge->node);
  }
}

}  // namespace edgelimit
