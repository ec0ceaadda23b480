#include "hook/proxy_requests.h"

#include <algorithm>

#include "base/text.h"

namespace edgelimit {

std::string_view query_value(const Head& request, std::string_view name) {
  std::string_view query = request.target();
  take_until(query, '?');
  while (!query.empty()) {
    std::string_view parameter = take_until(query, '&');
    if (take_until(parameter, '=') == name) return parameter;
  }
  return {};
}

bool names_an_identity(const Head& request) {
  if (request.has(Header::identity)) return true;
  if (!request.has(Header::disguised)) return false;
  for (std::size_t i = 0; i < request.size(); ++i) {
    std::string name(request[i].name);
    std::ranges::replace(name, '_', '-');
    if (classify(name) == Header::identity) return true;
  }
  return false;
}

// Never a success, which nginx's client would take for the application's.
unsigned status_to_repeat(const Head& request) {
  const unsigned status = parse_number<unsigned>(query_value(request, "status")).value_or(0);
  return status >= 400 && status < 600 ? status : 400;
}

std::string_view repeat_refusal(const Head& request, Head& response) {
  std::string_view body;
  for (std::size_t i = 0; i < request.size(); ++i) {
    const Head::Field field = request[i];
    if (iequals(field.name, "X-Edgelimit-Body")) {
      body = field.value;
    } else if (field.header == Header::other || field.header == Header::rate_limit ||
               field.header == Header::request_id) {
      response.add(field.header, field.name, field.value);
    }
  }
  return body;
}

}  // namespace edgelimit
