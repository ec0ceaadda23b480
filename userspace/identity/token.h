#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>

namespace edgelimit {

// A JWT taken apart. Nothing in it has been verified.
struct Token {
  // Nothing unless it is a signed JWT in compact form. `text` must outlive the result.
  static std::optional<Token> parse(std::string_view text);

  std::string_view signed_part() const { return text.substr(0, text.rfind('.')); }
  std::string_view encoded_signature() const { return text.substr(text.rfind('.') + 1); }

  std::string_view text;
  std::string algorithm;
  std::string key_id;
  boost::json::object claims;
};

}  // namespace edgelimit
