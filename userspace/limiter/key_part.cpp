#include "limiter/key_part.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"

namespace edgelimit {

KeyPart KeyPart::parse(std::string_view text, std::span<const KeyExtractor* const> extractors) {
  std::string_view argument = text;
  const std::string_view name = trim(take_until(argument, ':'));
  argument = trim(argument);
  std::vector<std::string> choices;
  for (const KeyExtractor* each : extractors) {
    const bool fits = each->takes_argument ? !argument.empty() : name == trim(text);
    if (fits && iequals(name, each->name)) return {each, std::string(argument)};
    choices.push_back(fmt::format("{}{}", each->name, each->takes_argument ? ":NAME" : ""));
  }
  throw Error("{} is not allowed; use one of {}", quote(text), fmt::join(choices, ", "));
}

void KeyParts::add(KeyPart part) {
  if (std::ranges::count(parts_, part) != 0) return;
  parts_.push_back(std::move(part));
  std::ranges::sort(parts_, {}, [](const KeyPart& each) {
    return std::tie(each.extractor->number, each.argument);
  });
}

bool KeyParts::includes(const KeyParts& other) const {
  return std::ranges::all_of(
      other, [this](const KeyPart& part) { return std::ranges::count(parts_, part) != 0; });
}

Needs KeyParts::needs() const {
  Needs most = Needs::head;
  for (const KeyPart& part : parts_) most = std::max(most, part.extractor->needs);
  return most;
}

std::string KeyParts::signature() const {
  std::uint64_t bits = 0;
  std::string arguments;
  for (const KeyPart& part : parts_) {
    bits |= std::uint64_t{1} << part.extractor->number;
    if (part.extractor->takes_argument)
      arguments += fmt::format(",{}:{}", part.extractor->name, part.argument);
  }
  return fmt::format("{}{}", bits, arguments);
}

}  // namespace edgelimit
