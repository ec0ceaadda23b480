#include "identity/token.h"

#include "base/text.h"
#include "identity/base64.h"
#include "identity/claims.h"

namespace edgelimit {

std::optional<Token> Token::parse(std::string_view text) {
  if (std::ranges::count(text, '.') != 2) return std::nullopt;
  std::string_view rest = text;
  const auto next_object = [&] {
    return parse_object(decode_base64url(take_until(rest, '.')).value_or(""));
  };
  const auto header = next_object();
  // We understand no extension, so any that is marked critical is one too many.
  if (!header || header->contains("crit")) return std::nullopt;
  auto claims = next_object();
  if (!claims) return std::nullopt;
  return Token{text, claim(*header, "alg"), claim(*header, "kid"), *std::move(claims)};
}

}  // namespace edgelimit
