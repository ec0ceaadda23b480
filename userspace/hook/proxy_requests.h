// What a proxy's snippet can ask of the HTTP hook beside a decision.
#pragma once

#include "http/head.h"

namespace edgelimit {

// The value of a parameter in the query of the hook's own URL, not decoded, or an empty view.
std::string_view query_value(const Head& request, std::string_view name);

// Whether it has any X-Edgelimit-* header, spelled with dashes or underscores.
bool names_an_identity(const Head& request);

// nginx's auth_request relays nothing of a refusal, and add_header would drop the site's own
// headers. So nginx sends the refusal's parts back to /refusal, and proxies the answer to its
// client. These give that answer. The body that `repeat_refusal` returns points into `request`.
unsigned status_to_repeat(const Head& request);
std::string_view repeat_refusal(const Head& request, Head& response);

}  // namespace edgelimit
