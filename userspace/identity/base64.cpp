#include "identity/base64.h"

#include <cjose/cjose.h>

#include <cstdlib>

#include "base/fd.h"

namespace edgelimit {

std::optional<std::string> decode_base64url(std::string_view text) {
  std::uint8_t* bytes = nullptr;
  std::size_t size = 0;
  if (!cjose_base64url_decode(text.data(), text.size(), &bytes, &size, nullptr))
    return std::nullopt;
  const Owned<std::uint8_t, ::free> owner(bytes);
  return std::string(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace edgelimit
