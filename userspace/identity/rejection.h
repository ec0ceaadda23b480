#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace edgelimit {

// Why a JWT gave no principal.
enum class Rejection : std::uint8_t {
  malformed,
  issuer,
  audience,
  no_expiry,
  expired,
  not_yet_valid,
  no_principal,
  algorithm,
  unknown_key,
  signature,
  unchecked,  // too many wrong signatures came with it for its own to be checked
};

constexpr std::array<std::string_view, 11> rejection_names{
    "malformed",    "issuer",    "audience",    "no_expiry", "expired",  "not_yet_valid",
    "no_principal", "algorithm", "unknown_key", "signature", "unchecked"};

}  // namespace edgelimit
