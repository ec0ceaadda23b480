#include "policy/substring_index.h"

#include <algorithm>
#include <numeric>

namespace edgelimit {
namespace {

// Only a word's first occurrence in each block of the text is recorded. Otherwise the words "a",
// "aa", "aaa" and so on would each cost a record for every byte of a run of "a".
constexpr std::uint32_t block_size = 128;

}  // namespace

SubstringIndex::SubstringIndex(std::vector<std::string> words)
    : words_(std::move(words)), suffix_word_(words_.size(), nowhere), states_(1), last_bytes_(1) {
  std::vector<std::uint32_t> sorted(words_.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](std::uint32_t word) { return std::string_view(words_[word]); });

  // For each state, its length and the words that begin with it.
  std::vector<std::pair<std::size_t, std::span<const std::uint32_t>>> begun{{0, sorted}};
  for (std::uint32_t parent = 0; parent < states_.size(); ++parent) {
    auto [length, rest] = begun[parent];
    states_[parent].first_child = static_cast<std::uint32_t>(states_.size());
    while (!rest.empty()) {
      const char letter = words_[rest.front()][length];
      const auto end = std::ranges::find_if(
          rest, [&](std::uint32_t word) { return words_[word][length] != letter; });
      std::span<const std::uint32_t> longer(rest.begin(), end);
      rest = {end, rest.end()};

      const auto byte = static_cast<unsigned char>(letter);
      State child{.fallback = parent == 0 ? 0 : next_state(states_[parent].fallback, byte)};
      child.word = states_[child.fallback].word;
      if (words_[longer.front()].size() == length + 1) {
        suffix_word_[longer.front()] = child.word;
        child.word = longer.front();
        longer = longer.subspan(1);
      }
      if (parent == 0) after_start_.at(byte) = static_cast<std::uint32_t>(states_.size());
      ++states_[parent].children;
      states_.push_back(child);
      last_bytes_.push_back(byte);
      begun.emplace_back(length + 1, longer);
    }
  }
}

std::uint32_t SubstringIndex::next_state(std::uint32_t state, unsigned char byte) const {
  for (; state != 0; state = states_[state].fallback) {
    const std::uint32_t first = states_[state].first_child;
    for (std::uint32_t child = first; child < first + states_[state].children; ++child) {
      if (last_bytes_[child] == byte) return child;
    }
  }
  return after_start_.at(byte);
}

void SubstringIndex::search(std::string_view text, Occurrences& found) const {
  found.reset(*this, text);
  std::uint32_t state = 0;
  for (std::uint32_t at = 0; at < text.size(); ++at) {
    state = next_state(state, static_cast<unsigned char>(text[at]));
    // If a word has its record for this block, so have all the words that it ends with.
    std::uint32_t word = states_[state].word;
    while (word != nowhere && found.add({word, at})) word = suffix_word_[word];
  }
  found.group_by_word();
}

void SubstringIndex::Occurrences::reset(const SubstringIndex& index, std::string_view text) {
  for (const std::uint32_t word : words_) entries_[word] = {};
  words_.clear();
  hits_.clear();
  if (entries_.size() < index.words_.size()) entries_.resize(index.words_.size());
  index_ = &index;
  text_ = text;
}

bool SubstringIndex::Occurrences::add(Hit hit) {
  Entry& entry = entries_[hit.word];
  if (entry.count == 0) {
    words_.push_back(hit.word);
  } else if (entry.block == hit.last / block_size) {
    return false;
  }
  hits_.push_back(hit);
  entry.block = hit.last / block_size;
  ++entry.count;
  return true;
}

// A counting sort, which fills each word's stretch from its end.
void SubstringIndex::Occurrences::group_by_word() {
  std::uint32_t end = 0;
  for (const std::uint32_t word : words_) entries_[word].first = end += entries_[word].count;
  lasts_.resize(end);
  for (auto hit = hits_.rbegin(); hit != hits_.rend(); ++hit)
    lasts_[--entries_[hit->word].first] = hit->last;
}

std::uint32_t SubstringIndex::Occurrences::end_of_next(std::uint32_t word,
                                                       std::uint32_t from) const {
  const Entry& entry = entries_[word];
  if (entry.count == 0) return nowhere;
  const std::string& letters = index_->words_[word];
  const auto earliest = static_cast<std::uint32_t>(from + letters.size() - 1);
  const auto lasts = std::span(lasts_).subspan(entry.first, entry.count);
  if (lasts.front() >= earliest) return lasts.front() + 1;
  const auto next = std::ranges::lower_bound(lasts, earliest);
  const std::uint32_t block = earliest / block_size;
  if (*std::prev(next) / block_size == block) {
    // The record of this block is too early, but the block may hold a later occurrence.
    const std::size_t start =
        text_.substr(0, (block + 1) * std::size_t{block_size}).find(letters, from);
    if (start != std::string_view::npos) return static_cast<std::uint32_t>(start + letters.size());
  }
  return next == lasts.end() ? nowhere : *next + 1;
}

}  // namespace edgelimit
