#include "policy/path_readings.h"

#include <array>

#include "base/text.h"

namespace edgelimit {
namespace {

// Calls `visit` with each segment of a path, empty ones too.
template <class Visit>
void for_each_segment(std::string_view path, Visit visit) {
  while (!path.empty()) {
    path.remove_prefix(1);
    visit(take_while(path, [](char c) { return c != '/'; }), path.empty());
  }
}

void cut_fragment(std::string_view path, std::string& out) {
  out = take_until(path, '#');
}

void turn_backslashes(std::string_view path, std::string& out) {
  out = path;
  std::ranges::replace(out, '\\', '/');
}

// A URL parser reads //name/path as a host and a path.
void drop_authority(std::string_view path, std::string& out) {
  if (path.starts_with("//")) {
    take_while(path, [](char c) { return c == '/'; });
    take_while(path, [](char c) { return c != '/'; });
  }
  out = path;
}

void strip_parameters(std::string_view path, std::string& out) {
  for_each_segment(
      path, [&](std::string_view segment, bool) { (out += '/') += take_until(segment, ';'); });
}

void merge_slashes(std::string_view path, std::string& out) {
  out = path;
  out.erase(std::ranges::unique(out, [](char a, char b) { return a == '/' && b == '/'; }).begin(),
            out.end());
}

template <bool EncodedToo>
void resolve_dots(std::string_view path, std::string& out) {
  for_each_segment(path, [&](std::string_view segment, bool) {
    const bool up = segment == ".." ||
                    (EncodedToo && (segment == "%2e%2e" || segment == ".%2e" || segment == "%2e."));
    if (up) {
      out.resize(out.empty() ? 0 : out.rfind('/'));
    } else if (segment != "." && !(EncodedToo && segment == "%2e")) {
      (out += '/') += segment;
    }
  });
}

template <bool SeparatorsToo>
void decode(std::string_view path, std::string& out) {
  out.resize(path.size());
  char* next = out.data();
  for (std::size_t at = 0; at < path.size(); ++at) {
    const bool escape = path[at] == '%' && at + 2 < path.size();
    const auto byte =
        escape ? parse_number<unsigned char>(path.substr(at + 1, 2), 16) : std::nullopt;
    if (byte && (SeparatorsToo || (*byte != '/' && *byte != '\\'))) {
      *next++ = to_lower(static_cast<char>(*byte));
      at += 2;
    } else {
      *next++ = path[at];
    }
  }
  out.resize(static_cast<std::size_t>(next - out.data()));
}

// C strings end at NUL, a second parse finds a query, and Windows and some routers trim segments.
void trim_segments(std::string_view path, std::string& out) {
  for_each_segment(
      take_while(path, [](char c) { return c != '\0' && c != '?' && c != '#'; }),
      [&](std::string_view segment, bool) {
        while (!segment.empty() && (segment.front() == ' ' || is_control(segment.front())))
          segment.remove_prefix(1);
        while (!segment.empty() && (segment.back() == ' ' || is_control(segment.back())))
          segment.remove_suffix(1);
        const std::size_t last = segment.find_last_not_of('.');
        (out += '/') += last == std::string_view::npos ? segment : segment.substr(0, last + 1);
      });
}

// The only letters outside ASCII that Unicode's case mappings turn into ASCII ones.
void fold_letters(std::string_view path, std::string& out) {
  constexpr std::array<std::pair<std::string_view, char>, 4> letters{
      {{"\u0130", 'i'}, {"\u0131", 'i'}, {"\u017f", 's'}, {"\u212a", 'k'}}};
  while (true) {
    out += take_while(path, [](char c) { return c != '\xc4' && c != '\xc5' && c != '\xe2'; });
    if (path.empty()) return;
    const auto* letter = std::ranges::find_if(
        letters, [&](const auto& each) { return path.starts_with(each.first); });
    out += letter == letters.end() ? path.front() : letter->second;
    path.remove_prefix(letter == letters.end() ? 1 : letter->first.size());
  }
}

// What a byte is, and which kinds of byte may not follow it in a path that has only one reading.
enum Trait : std::uint8_t { slash = 1, dot = 2, odd = 4 };
struct ByteTraits {
  char lower;
  std::uint8_t is;
  std::uint8_t rules_out;
};

constexpr auto byte_traits = [] {
  std::array<ByteTraits, 256> table{};
  for (std::size_t byte = 0; byte < table.size(); ++byte) {
    const bool visible = byte > ' ' && byte < 0x7f;
    table[byte] = {to_lower(static_cast<char>(byte)), visible ? std::uint8_t{0} : std::uint8_t{odd},
                   odd};
  }
  for (const unsigned char c : {'%', '\\', ';', '#'}) table[c].is = odd;
  table['/'] = {'/', slash, odd | slash | dot};
  table['.'] = {'.', dot, odd | slash};
  return table;
}();

// True if no step could change the path.
bool copy_lowered(std::string_view path, std::string& out) {
  out.resize(path.size());
  char* next = out.data();
  unsigned ruled_out = odd;
  unsigned clashes = 0;
  for (const char c : path) {
    const ByteTraits traits = byte_traits[static_cast<unsigned char>(c)];
    *next++ = traits.lower;
    clashes |= traits.is & ruled_out;
    ruled_out = traits.rules_out;
  }
  return clashes == 0 && !path.ends_with('.');
}

}  // namespace

std::span<const std::string> PathReadings::of(std::string_view path) {
  std::string& first = readings_.front();
  if (copy_lowered(path, first)) return {&first, 1};
  count_ = 1;
  bytes_ = path.size();

  for (const Step step : std::initializer_list<Step>{
           cut_fragment, turn_backslashes, drop_authority, strip_parameters, merge_slashes,
           resolve_dots<false>, resolve_dots<true>, decode<false>, decode<true>, turn_backslashes,
           strip_parameters, trim_segments, fold_letters, merge_slashes, resolve_dots<false>,
           merge_slashes}) {
    if (!branch(step)) return {};
  }
  return std::span(readings_).first(count_);
}

// Adds what `step` makes of each reading so far, if that is new.
bool PathReadings::branch(Step step) {
  for (std::size_t i = 0, before = count_; i < before; ++i) {
    std::string& made = readings_[count_];
    made.clear();
    step(readings_[i], made);
    if (made.empty()) made = "/";
    if (std::ranges::count(std::span(readings_).first(count_), made) != 0) continue;
    bytes_ += made.size();
    if (++count_ > max_readings || bytes_ > max_bytes) return false;
  }
  return true;
}

}  // namespace edgelimit
