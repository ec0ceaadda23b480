// The input is the part of X-Forwarded-For that a client wrote.
#include "policy/forwarded.h"

#include "tests/fuzz/fuzz.h"

namespace edgelimit {

void fuzz(std::string_view input) {
  static const Policy policy(
      [] {
        Config config;
        config.clients.trusted_proxies = {Network::parse("10.0.0.0/8"), Network::parse("fd00::/8")};
        return config;
      }(),
      {}, {});
  const Address peer = *Address::parse("10.0.0.1");
  const std::string header(input);
  const Address client = client_behind(peer, input, policy);

  require(client_behind(peer, header + ", 198.51.100.7, 10.0.0.2", policy).text() == "198.51.100.7",
          "nothing that a client writes hides the address that the proxy adds");
  require(client_behind(peer, header + ",10.0.0.1", policy) == client,
          "another trusted hop changes nothing");
  require(parse_forwarded_entry(client.text()) == client, "an address reads back as itself");

  bool named = client == peer;
  while (!input.empty()) named |= parse_forwarded_entry(take_until(input, ',')) == client;
  require(named, "the client is the peer or one of the entries");
}

}  // namespace edgelimit
