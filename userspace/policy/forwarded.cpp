#include "policy/forwarded.h"

namespace edgelimit {
namespace {

// Removes and returns what follows the last separator that is not in quotes. It reads from the end,
// which the proxy wrote, so a quote that the client left open cannot swallow that.
std::string_view take_last(std::string_view& text, char separator) {
  bool quoted = false;
  std::size_t start = text.size();
  for (; start > 0 && (quoted || text[start - 1] != separator); --start) {
    if (text[start - 1] != '"') continue;
    const std::string_view before = text.substr(0, start - 1);
    const std::size_t backslashes = before.size() - (before.find_last_not_of('\\') + 1);
    if (backslashes % 2 == 0) quoted = !quoted;
  }
  const std::string_view taken = text.substr(start);
  text = text.substr(0, start == 0 ? 0 : start - 1);
  return taken;
}

// "unknown" if the element has no `for`, or one that would read as several entries.
std::string_view address_in_element(std::string_view element) {
  while (!element.empty()) {
    std::string_view value = take_last(element, ';');
    if (!iequals(trim(take_until(value, '=')), "for")) continue;
    value = trim(value);
    if (value.size() >= 2 && value.front() == '"') value = value.substr(1, value.size() - 2);
    // A port may be hidden behind a name that starts with an underscore.
    value = value.substr(0, value.find(":_"));
    if (!value.empty() && value.find(',') == std::string_view::npos) return value;
  }
  return "unknown";
}

}  // namespace

std::string addresses_in_forwarded(std::string_view header) {
  constexpr int max_hops = 32;
  std::string list;
  for (int hops = 0; hops < max_hops && !header.empty(); ++hops) {
    const std::string_view element = trim(take_last(header, ','));
    if (!element.empty()) list.insert(0, 1, ',').insert(0, address_in_element(element));
  }
  return list;
}

std::optional<Address> parse_forwarded_entry(std::string_view entry) {
  entry = trim(entry);
  std::string_view port;
  if (entry.starts_with('[')) {
    const std::size_t close = entry.find(']');
    if (close == std::string_view::npos) return std::nullopt;
    port = entry.substr(close + 1);
    entry = entry.substr(1, close - 1);
  } else if (const std::size_t colon = entry.find(':');
             colon != std::string_view::npos && colon == entry.rfind(':')) {
    port = entry.substr(colon);
    entry = entry.substr(0, colon);
  }
  if (!port.empty() && (port[0] != ':' || !parse_number<std::uint16_t>(port.substr(1))))
    return std::nullopt;
  return Address::parse(entry.find(':') == std::string_view::npos ? entry : take_until(entry, '%'));
}

Address client_behind(const Address& peer, std::string_view forwarded_for, const Policy& policy) {
  Address hop = peer;
  while (!forwarded_for.empty()) {
    const std::size_t comma = forwarded_for.rfind(',');
    const std::string_view entry = trim(forwarded_for.substr(comma + 1));
    forwarded_for = forwarded_for.substr(0, comma == std::string_view::npos ? 0 : comma);
    if (entry.empty()) continue;
    const auto address = parse_forwarded_entry(entry);
    if (!address) break;
    hop = *address;
    if (!policy.is_trusted_proxy(hop)) break;
  }
  return hop;
}

}  // namespace edgelimit
