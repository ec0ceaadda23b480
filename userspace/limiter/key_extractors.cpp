// Every kind of key part. To add one, define its extractor here and list it in `all`.
#include "base/text.h"
#include "limiter/key_part.h"

namespace edgelimit::key_parts {
namespace {

KeyValue value_of(const Name* name) {
  return name != nullptr ? KeyValue{name->hash, name->text} : KeyValue{};
}

// Invented methods share one name, and HEAD counts as the GET that it is.
KeyValue bounded_method(const KeyInput& input, std::string_view /*argument*/) {
  static const std::array names{Name("GET"),    Name("POST"),    Name("PUT"),    Name("PATCH"),
                                Name("DELETE"), Name("OPTIONS"), Name("(other)")};
  const std::string_view asked = iequals(input.facts.method, "HEAD") ? "GET" : input.facts.method;
  return value_of(std::find_if(names.begin(), names.end() - 1,
                               [&](const Name& name) { return iequals(name.text, asked); }));
}

}  // namespace

// It never has a value of its own, so it always falls back.
constinit const KeyExtractor source{
    .name = "source",
    .number = 0,
    .extract = [](const KeyInput&, std::string_view) { return KeyValue{}; },
    .falls_back_to_source = true};

constinit const KeyExtractor principal{
    .name = "principal",
    .number = 1,
    .extract =
        [](const KeyInput& input, std::string_view) {
          return value_of(input.principal != nullptr ? &input.principal->id : nullptr);
        },
    .falls_back_to_source = true};

constinit const KeyExtractor tenant{
    .name = "tenant",
    .number = 2,
    .extract =
        [](const KeyInput& input, std::string_view) {
          return value_of(input.principal != nullptr ? &input.principal->tenant : nullptr);
        },
    .falls_back_to_source = true};

constinit const KeyExtractor route{
    .name = "route", .number = 3, .extract = [](const KeyInput& input, std::string_view) {
      return value_of(input.route);
    }};

constinit const KeyExtractor method{.name = "method", .number = 4, .extract = bounded_method};

constinit const KeyExtractor host{
    .name = "host", .number = 5, .extract = [](const KeyInput& input, std::string_view) {
      return value_of(input.facts.host);
    }};

std::span<const KeyExtractor* const> all() {
  static constexpr std::array extractors{&source, &principal, &tenant, &route, &method, &host};
  return extractors;
}

}  // namespace edgelimit::key_parts
