#pragma once

#include <span>

#include "config/config.h"
#include "registry/entries.h"

namespace edgelimit {

// The lists and keys of one configuration, indexed once when it is loaded. Immutable.
class ConfiguredEntries {
 public:
  struct NamedKey {
    std::size_t name_hash;
    const KeyEntry* entry;
  };

  // Takes clients.allow, clients.deny and the keys out of `config`, which is then cheap to copy.
  static std::shared_ptr<const ConfiguredEntries> take_from(Config& config);
  // For a configuration that has none.
  static const std::shared_ptr<const ConfiguredEntries>& none();

  // As written, for `allowed` or `denied`.
  const std::vector<Network>& list(Listed which) const {
    return which == Listed::denied ? deny_ : allow_;
  }
  // The value of a setting that was taken out, as `get` shows it. Null for any other setting.
  const std::string* text_of(std::string_view setting) const;

  // Each network once, in order, with the strongest of its listings. Trusted proxies are included.
  const std::vector<std::pair<Network, Listed>>& listings() const { return listings_; }
  std::optional<Listed> listing_of(const Network& network) const;

  const std::shared_ptr<const KeyDirectory>& keys() const { return keys_; }
  // The sum of `checksum_of` over the keys.
  std::uint64_t key_checksum() const { return key_checksum_; }
  // Both may also hold keys whose name only has the same hash. The second leaves out keys whose
  // principal is their own id.
  std::span<const NamedKey> candidates_by_id(std::string_view id) const;
  std::span<const NamedKey> candidates_by_principal(std::string_view id) const;

 private:
  void index_lists(const std::vector<Network>& proxies);
  void index_keys();

  std::vector<Network> allow_;
  std::vector<Network> deny_;
  std::string allow_text_;
  std::string deny_text_;
  std::vector<std::pair<Network, Listed>> listings_;

  std::shared_ptr<const KeyDirectory> keys_ = std::make_shared<KeyDirectory>();
  std::vector<NamedKey> by_id_;
  std::vector<NamedKey> by_principal_;
  std::uint64_t key_checksum_ = 0;
};

}  // namespace edgelimit
