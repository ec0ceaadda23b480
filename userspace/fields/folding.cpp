#include "fields/folding.h"

#include <utf8proc.h>

#include <array>
#include <span>
#include <vector>

#include "base/text.h"

namespace edgelimit {
namespace {

void append_utf8(std::string& out, utf8proc_int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

// Replaces a %XX, or ASP.NET's %uXXXX, at the end of the text. False if there is none.
bool undo_final_escape(std::string& text) {
  const std::string_view view = text;
  const std::size_t size = view.size();
  if (size >= 3 && view[size - 3] == '%') {
    if (const auto byte = parse_number<unsigned char>(view.substr(size - 2), 16)) {
      text.resize(size - 3);
      text += static_cast<char>(*byte);
      return true;
    }
  }
  if (size < 6 || view[size - 6] != '%' || to_lower(view[size - 5]) != 'u') return false;
  const auto code = parse_number<std::uint16_t>(view.substr(size - 4), 16);
  if (!code) return false;
  text.resize(size - 6);
  append_utf8(text, *code);
  return true;
}

// The result is valid until the next call on this thread.
std::string_view without_escapes(std::string_view text) {
  if (text.find('%') == std::string_view::npos) return text;
  thread_local std::string plain;
  plain.clear();
  for (const char c : text) {
    plain += c;
    while (undo_final_escape(plain)) {
    }
  }
  return plain;
}

void append_folded_ascii(std::string& out, char c) {
  if (c == '+' || is_space(c)) {
    if (!out.empty() && out.back() != ' ') out += ' ';
  } else if (!is_control(c)) {
    out += to_lower(c);
  }
}

// Each character is decomposed by itself, since putting a run of marks in order takes quadratic
// time. Only the accents of European scripts go: the marks of others are their vowels.
void append_decomposed(std::string& out, utf8proc_int32_t code) {
  constexpr auto options = static_cast<utf8proc_option_t>(  // NOLINT(*EnumCastOutOfRange): flags
      UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  constexpr utf8proc_int32_t dotless_i = 0x131;
  std::array<utf8proc_int32_t, 32> parts{};
  int unused = 0;
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(code, parts.data(), std::ssize(parts), options, &unused);
  if (count < 0 || count > std::ssize(parts)) return;
  for (const utf8proc_int32_t part : std::span(parts).first(static_cast<std::size_t>(count))) {
    const utf8proc_category_t category = utf8proc_category(part);
    const bool is_accent = part >= 0x300 && part <= 0x36f;
    if (part < 0x80 || part == dotless_i) {
      append_folded_ascii(out, part == dotless_i ? 'i' : static_cast<char>(part));
    } else if (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP) {
      append_folded_ascii(out, ' ');
    } else if (!is_accent && category != UTF8PROC_CATEGORY_CC) {
      append_utf8(out, part);
    }
  }
}

// What each character of the basic plane folds to. Some become as many as 18, and working that out
// each time would let a client choose text that costs a hundred times as much as any other.
// The first value that needs the table waits for it to be made, which takes under 20 ms.
class FoldedCharacters {
 public:
  static constexpr utf8proc_int32_t count = 0x10000;

  FoldedCharacters() {
    for (utf8proc_int32_t code = 0; code < count; ++code) {
      // It follows a letter, so that a space at its start is kept.
      std::string text = "a";
      append_decomposed(text, code);
      texts_.append(text, 1);
      ends_.push_back(static_cast<std::uint32_t>(texts_.size()));
    }
  }

  std::string_view of(utf8proc_int32_t code) const {
    const auto index = static_cast<std::size_t>(code);
    return {texts_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }

 private:
  std::string texts_;
  std::vector<std::uint32_t> ends_{0};
};

void append_folded(std::string& out, utf8proc_int32_t code) {
  if (code >= FoldedCharacters::count) return append_decomposed(out, code);
  static const FoldedCharacters characters;
  std::string_view text = characters.of(code);
  if (text.starts_with(' ') && (out.empty() || out.back() == ' ')) text.remove_prefix(1);
  out += text;
}

// Servers that are told of Latin-1 often read it as Windows-1252, which has letters where Latin-1
// has control characters.
utf8proc_int32_t from_windows_1252(unsigned char byte) {
  constexpr std::u16string_view from_0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(from_0x80.size() == 32);
  return byte < 0xa0 ? from_0x80.at(byte - 0x80U) : byte;
}

// "007" and "7.0" are 7.
std::string_view without_needless_zeros(std::string_view text) {
  std::string_view rest = text;
  const std::string_view digits = take_while(rest, is_digit);
  const bool is_whole =
      rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == std::string_view::npos);
  if (digits.empty() || !is_whole) return text;
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

void trim_folded(std::string& text) {
  constexpr std::string_view padding = " \"'";
  text.erase(text.find_last_not_of(padding) + 1);
  text.erase(0, text.find_first_not_of(padding));
  const std::string_view number = without_needless_zeros(text);
  if (number.size() != text.size()) text = std::string(number);
}

// Removes punctuation from a folded name, and indexes such as [0], which only make a list. Spring
// takes "!user" for the default of "user". A name is cut short once it has more than `longest`
// bytes.
void remove_punctuation(std::string& name, std::size_t longest = std::string::npos) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < name.size() && kept <= longest; ++at) {
    const char c = name[at];
    if (c == '[') {
      std::string_view rest = std::string_view(name).substr(at + 1);
      const std::size_t digits = take_while(rest, is_digit).size();
      if (rest.starts_with(']')) at += digits + 1;
    } else if (c != ']' && c != '.' && c != '_' && c != '-' && c != ' ' && c != '!') {
      name[kept++] = c;
    }
  }
  name.resize(kept);
}

std::string bare_name(std::string_view name) {
  std::string bare = folded(name);
  remove_punctuation(bare);
  return bare;
}

}  // namespace

bool fold(std::string_view text, std::string& out, Damage damage) {
  out.clear();
  bool damaged = false;
  for (text = without_escapes(text); !text.empty();) {
    const auto byte = static_cast<unsigned char>(text.front());
    damaged |= byte == 0;
    if (byte == 0 && damage == Damage::dropped) break;
    if (byte < 0x80) {
      append_folded_ascii(out, text.front());
      text.remove_prefix(1);
      continue;
    }
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    damaged |= size < 0;
    if (size > 0 || damage == Damage::repaired)
      append_folded(out, size > 0 ? code : from_windows_1252(byte));
    text.remove_prefix(size > 0 ? static_cast<std::size_t>(size) : 1);
  }
  trim_folded(out);
  return damaged;
}

std::string folded(std::string_view text) {
  std::string out;
  fold(text, out);
  return out;
}

void decode_form_text(std::string_view text, std::string& out) {
  out.clear();
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool escape = text[at] == '%' && at + 2 < text.size();
    if (const auto byte =
            escape ? parse_number<unsigned char>(text.substr(at + 1, 2), 16) : std::nullopt) {
      out += static_cast<char>(*byte);
      at += 2;
    } else {
      out += text[at] == '+' ? ' ' : text[at];
    }
  }
}

FieldName::FieldName(std::string_view name) : text_(name), bare_(bare_name(name)) {
  while (!name.empty()) segments_.push_back(bare_name(take_until(name, '.')));
}

bool FieldName::fits(std::string_view sent) const {
  if (sent == text_) return true;
  thread_local std::string bare;
  fold(sent, bare, Damage::dropped);
  remove_punctuation(bare, bare_.size());
  return bare == bare_;
}

std::optional<std::size_t> FieldName::follow(std::size_t depth, std::string_view key) const {
  thread_local std::string bare;
  do {
    if (depth == segments_.size()) return std::nullopt;
    fold(take_until(key, '.'), bare, Damage::dropped);
    remove_punctuation(bare, segments_[depth].size());
    if (bare != segments_[depth++]) return std::nullopt;
  } while (!key.empty());
  return depth;
}

}  // namespace edgelimit
