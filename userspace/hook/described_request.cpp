#include "hook/described_request.h"

#include <fmt/format.h>

#include "hook/forwarded_request.h"

namespace edgelimit::hook {

std::string DescribedRequest::read(const Description& description, std::string_view source_name,
                                   WorkerContext& worker) {
  const auto& parts = description.parts;
  const Policy& policy = worker.policy();
  worker.make_request_id(id_);
  request = {.via = description.only_check ? Via::explain : Via::grpc_hook,
             .method = parts[method].empty() ? "GET" : parts[method],
             .host = parts[host],
             .id = id_,
             .origin = parts[origin],
             .preflight = parts[method] == "OPTIONS" && !parts[origin].empty() &&
                          !parts[preflight_method].empty(),
             .credentials = {trim(parts[api_key]), parts[authorization], parts[cookie]},
             .cost = description.cost,
             .explains_hook = description.only_check};
  std::vector<std::string_view> wrong;
  chain_.assign(parts[forwarded_for]).append(",").append(parts[source]);
  if ((!parts[source].empty() || parts[principal].empty()) &&
      !read_forwarded_source(chain_, policy, request)) {
    wrong.push_back(source_name);
  }
  if (!read_forwarded_target(parts[path], request)) wrong.push_back(descriptor_keys[path]);
  if (request.host.empty() && policy.depends_on_host()) wrong.push_back(descriptor_keys[host]);
  for (const Part part : {method, host, principal, tenant, tier}) {
    if (parts.at(part).size() > 512) wrong.push_back(descriptor_keys.at(part));
  }
  if (parts[principal].empty() && (!parts[tenant].empty() || !parts[tier].empty()))
    wrong.push_back(descriptor_keys[principal]);
  if (wrong.empty() && !parts[principal].empty()) {
    vouched_ = {Name(std::string(parts[principal])), Name(std::string(parts[tenant])),
                lowered(parts[tier])};
    request.vouched = &vouched_;
    request.credentials = {};
  }
  return fmt::to_string(fmt::join(wrong, ", "));
}

}  // namespace edgelimit::hook
