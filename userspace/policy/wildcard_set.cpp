#include "policy/wildcard_set.h"

#include <algorithm>

#include "base/text.h"

namespace edgelimit {

std::uint32_t WildcardSet::add(const std::string& wildcard) {
  return numbers_.try_emplace(wildcard, numbers_.size()).first->second;
}

void WildcardSet::finish() {
  std::vector<std::string> words;
  std::map<std::string, std::uint32_t> word_numbers;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> edges;  // by node and word
  nodes_.assign(1, {});
  for (const auto& [wildcard, number] : numbers_) {
    const std::string framed = '/' + wildcard + '/';
    std::uint32_t node = 0;
    for (std::string_view rest = framed; !rest.empty();) {
      const std::string word(take_until(rest, '*'));
      if (word.empty() || word == "/") continue;
      const auto [known, new_word] = word_numbers.try_emplace(word, words.size());
      if (new_word) words.push_back(word);
      const auto [edge, new_edge] = edges.try_emplace({node, known->second}, nodes_.size());
      if (new_edge) nodes_.emplace_back();
      node = edge->second;
    }
    nodes_[node].wildcards.push_back(number);
  }
  for (const auto& [from, to] : edges) nodes_[from.first].edges.push_back({from.second, to});
  words_ = SubstringIndex(std::move(words));
}

// Taking each word at its first occurrence leaves the most room for the rest, so nothing is
// retried.
void WildcardSet::find(std::string_view segment, std::vector<std::uint32_t>& fitting) const {
  struct Reached {
    std::uint32_t node;
    std::uint32_t position;
  };
  struct Scratch {
    std::string framed;
    SubstringIndex::Occurrences occurrences;
    std::vector<Reached> pending;
  };
  thread_local Scratch scratch;
  auto& [framed, occurrences, pending] = scratch;
  framed.assign(1, '/').append(segment) += '/';
  words_.search(framed, occurrences);

  for (pending.assign(1, {0, 0}); !pending.empty();) {
    const Reached reached = pending.back();
    pending.pop_back();
    const Node& node = nodes_[reached.node];
    for (const std::uint32_t wildcard : node.wildcards) fitting.push_back(wildcard);
    const auto follow = [&](const Edge& edge) {
      const std::uint32_t end = occurrences.end_of_next(edge.word, reached.position);
      if (end != SubstringIndex::nowhere) pending.push_back({edge.node, end});
    };
    // Going through every edge is cheapest, unless far fewer words occur.
    constexpr std::size_t cost_of_a_search = 8;
    if (node.edges.size() <= occurrences.words().size() * cost_of_a_search) {
      std::ranges::for_each(node.edges, follow);
      continue;
    }
    for (const std::uint32_t word : occurrences.words()) {
      const auto edge = std::ranges::lower_bound(node.edges, word, {}, &Edge::word);
      if (edge != node.edges.end() && edge->word == word) follow(*edge);
    }
  }
}

}  // namespace edgelimit
