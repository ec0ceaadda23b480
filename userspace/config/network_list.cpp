#include "config/network_list.h"

#include <functional>

#include "base/error.h"
#include "base/text.h"

namespace edgelimit {

std::vector<Network> parse_network_list(std::string_view text, std::string_view file) {
  std::vector<Network> networks;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view whole = take_while(text, [](char c) { return c != '\r' && c != '\n'; });
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    std::string_view line = trim(whole.substr(0, whole.find_first_of("#;")));
    if (line.empty()) continue;
    const auto take_column = [&] {
      const auto is_separator = [](char c) { return is_space(c) || c == ',' || c == '"'; };
      take_while(line, is_separator);
      return take_while(line, std::not_fn(is_separator));
    };
    try {
      const std::string_view first = take_column();
      networks.push_back(Network::parse(first));
      // Reading only the first column of a range or a netmask would quietly list the wrong network.
      std::string_view next = take_column();
      // A semicolon straight after the network may be a spreadsheet's and not a comment's.
      line = {first.end(), whole.end()};
      if (line.starts_with('"')) line.remove_prefix(1);
      if (next.empty() && line.starts_with(';')) {
        line.remove_prefix(1);
        line = take_until(line, ';');
        if (!line.empty() && !is_space(line.front())) next = take_column();
      }
      const bool maybe_length =
          first.find('/') == std::string_view::npos &&
          (first.ends_with(".0") || first.ends_with("::")) &&
          parse_number<unsigned>(next).value_or(Address::bits + 1) <= Address::bits;
      if (maybe_length || next == "-" || next.starts_with('/') ||
          Address::parse(take_until(next, '/'))) {
        throw Error(
            "the line holds more than an address or network; write one network a line, like "
            "192.0.2.0/24");
      }
    } catch (const Error& error) {
      throw Error("{}:{}: {}; nothing was changed", file, number, error.what());
    }
  }
  return networks;
}

}  // namespace edgelimit
