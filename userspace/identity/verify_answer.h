// What a reply of the verify URL says about a credential.
#pragma once

#include "config/config.h"
#include "identity/fetcher.h"
#include "limiter/facts.h"

namespace edgelimit {

struct VerifyAnswer {
  enum class Meaning : std::uint8_t {
    yes,
    // A 2xx that neither names anyone nor says yes. It is a yes only from a URL that gives no
    // such reply when it is sent no credential.
    bare_success,
    no,
    unclear,      // such as a redirect, a 404 or a web page
    unavailable,  // 408, 429 or 5xx
    silent,       // no reply at all
  };

  Meaning meaning = Meaning::silent;
  std::shared_ptr<const Principal> principal{};  // for `yes` and `bare_success`
  std::string trouble{};                         // for the last three
};

// `credential` is the header line that was sent, such as "X-API-Key: ...".
VerifyAnswer read_verify_answer(const Config::Identity::Verify& config, std::string_view credential,
                                const Fetcher::Reply& reply);

}  // namespace edgelimit
