#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace edgelimit {

// Finds where any number of words occur in a text, in one pass over it (Aho and Corasick).
class SubstringIndex {
 public:
  static constexpr std::uint32_t nowhere = ~0U;

  // What one search found. It is reused, and is valid while the index and the text are.
  class Occurrences {
   public:
    // The words that occur at all, by their place in the index.
    std::span<const std::uint32_t> words() const { return words_; }
    // Where the first occurrence that starts at or after `from` ends, or `nowhere`.
    std::uint32_t end_of_next(std::uint32_t word, std::uint32_t from) const;

   private:
    friend class SubstringIndex;

    // An occurrence, by the position of its last byte.
    struct Hit {
      std::uint32_t word;
      std::uint32_t last;
    };
    struct Entry {
      std::uint32_t count = 0;
      std::uint32_t block = 0;  // of its latest hit
      std::uint32_t first = 0;  // of its stretch of `lasts_`
    };

    void reset(const SubstringIndex& index, std::string_view text);
    // False if the word already has a hit in that block.
    bool add(Hit hit);
    void group_by_word();

    const SubstringIndex* index_ = nullptr;
    std::string_view text_;
    std::vector<std::uint32_t> words_;
    std::vector<Entry> entries_;  // by word
    std::vector<Hit> hits_;
    std::vector<std::uint32_t> lasts_;
  };

  // The words must differ, and none may be empty.
  explicit SubstringIndex(std::vector<std::string> words = {});

  void search(std::string_view text, Occurrences& found) const;

 private:
  // The longest beginning of a word that the text read so far ends with. State 0 is the empty one.
  struct State {
    std::uint32_t first_child = 0;
    std::uint32_t children = 0;
    std::uint32_t fallback = 0;    // the state of its longest proper suffix
    std::uint32_t word = nowhere;  // the longest word that it ends with
  };

  std::uint32_t next_state(std::uint32_t state, unsigned char byte) const;

  std::vector<std::string> words_;
  std::vector<std::uint32_t> suffix_word_;  // by word: the longest other word that it ends with
  std::vector<State> states_;               // breadth first, so that siblings are neighbours
  std::vector<unsigned char> last_bytes_;   // by state
  std::array<std::uint32_t, 256> after_start_{};
};

}  // namespace edgelimit
