// Pinning the maps, finding them again, and keeping the list in step with the registry.
#include <gmock/gmock.h>

#include "registry/registry.h"
#include "tests/kernel/rig.h"
#include "tests/kernel/sandbox.h"

namespace edgelimit::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Pins : public Sandboxed {
 protected:
  void expect_refusal(const std::string& cause) const {
    EXPECT_THAT([&] { KernelMaps::from_pins(folder_); }, ThrowsMessage<Error>(HasSubstr(cause)));
    EXPECT_FALSE(find_earlier_maps(folder_, {}));
  }

  const FilePath folder_ = pin_folder_for("/var/lib/edge.limit");
};

TEST_F(Pins, ReopenWithTheirCountersAndLists) {
  EXPECT_FALSE(KernelMaps::from_pins(folder_));
  const Address client = address("198.51.100.7");
  const Network network = Network::parse("203.0.113.0/24");
  Source source;
  {
    Rig rig;
    Config config = guarded_ports();
    config.clients.deny = {network};
    rig.apply(config);
    source = rig.source_of(client);
    rig.sources().strike(source, true, rig.now().steady);
    rig.drops(entries[0], syn(client).frame());
    rig.maps().pin(folder_);
  }
  Guard guard(KernelMaps::from_pins(folder_).value());
  EXPECT_EQ(SourceTable(guard.maps().source_memory()).find(source).value().strikes, 1U);
  EXPECT_EQ(guard.maps().totals()[EL_PASSED], 1U);
  EXPECT_EQ(guard.maps().read_lists().at(network).listing, EL_DENIED);

  guard.apply(Policy({}, {}, Now::read().wall), Now::read());
  EXPECT_TRUE(guard.maps().read_lists().empty());
}

TEST_F(Pins, LoseAnEntryThatAnEarlierReleaseKeptUnderATranslatorsPrefix) {
  const KernelMaps maps = small_maps();
  maps.write_list({address("64:ff9b::203.0.113.7")}, EL_DENIED, 1);
  maps.pin(folder_);
  Guard guard(KernelMaps::from_pins(folder_).value());
  Config config;
  config.clients.deny = {Network::parse("64:ff9b::203.0.113.7")};
  guard.apply(Policy(config, {}, Now::read().wall), Now::read());
  const auto listed = guard.maps().read_lists();
  ASSERT_EQ(listed.size(), 1U);
  EXPECT_EQ(listed.begin()->first.text(), "203.0.113.7");
}

TEST_F(Pins, AreReplacedAndRemoved) {
  small_maps().pin(folder_);
  const KernelMaps newer = small_maps();
  newer.pin(folder_);
  EXPECT_EQ(KernelMaps::from_pins(folder_).value().id(), newer.id());
  EXPECT_THAT(pin_folders(), ::testing::ElementsAre(folder_));
  KernelMaps::unpin(folder_);
  EXPECT_FALSE(KernelMaps::from_pins(folder_));
}

TEST_F(Pins, OfAnotherVersionOrSizeAreRefused) {
  const KernelMaps maps = small_maps();
  maps.pin(folder_);
  ++maps.settings().layout_version;
  expect_refusal("layout");
  --maps.settings().layout_version;
  ++maps.settings().geometry.sets_per_shard;
  expect_refusal("sizes");
}

TEST_F(Pins, WithAnyMapMissingOrOfAnotherLayoutAreRefused) {
  const KernelMaps maps = small_maps();
  maps.pin(folder_);
  const std::vector<FilePath> pins(std::filesystem::directory_iterator(folder_), {});
  ASSERT_FALSE(pins.empty());
  for (const FilePath& pin : pins) {
    maps.pin(folder_);
    bpf_map_info info{};
    std::uint32_t size = sizeof(info);
    checked(bpf_obj_get_info_by_fd(Fd(bpf_obj_get(pin.c_str())).get(), &info, &size), "inspect");
    std::filesystem::remove(pin);
    expect_refusal(pin.filename());
    for (const auto& [type, value_size] : {std::pair{BPF_MAP_TYPE_ARRAY, info.value_size + 8},
                                           std::pair{BPF_MAP_TYPE_HASH, info.value_size}}) {
      const Fd other(bpf_map_create(type, nullptr, 4, value_size, 1, nullptr));
      checked(bpf_obj_pin(other.get(), pin.c_str()), "pin");
      expect_refusal(pin.filename());
      std::filesystem::remove(pin);
    }
  }
}

TEST_F(Pins, HaveAFolderForEachStateFolder) {
  const std::string deep(250, 'x');
  const std::vector<FilePath> states{
      "/",         "/proc",           "/sys",           "/none/a/b", "/none/a-b",
      "/none/a.b", "/none/a/" + deep, "/none/b/" + deep};
  for (const FilePath& state : states) {
    EXPECT_EQ(pin_folder_for(state), pin_folder_for(state / "")) << state;
    EXPECT_EQ(pin_folder_for(state), pin_folder_for(state / ".")) << state;
    small_maps().pin(pin_folder_for(state));
  }
  EXPECT_EQ(pin_folders().size(), states.size());
}

TEST_F(Pins, ShowTheirFieldsByNameInBpftool) {
  const KernelMaps maps = KernelMaps::create(geometry_for(8, 1));
  maps.write_list(Network::parse("203.0.113.0/24"), EL_DENIED, 1);
  maps.pin(folder_);
  const std::map<std::string, std::string> fields{
      {"el_settings", "block_after"}, {"el_ports", "flags"},      {"el_sources", "strikes"},
      {"el_syns", "opened"},          {"el_datagrams", "opened"}, {"el_lists", "until_ns"},
      {"el_totals", "packets"}};
  std::size_t dumped = 0;
  for (const FilePath& pin : std::filesystem::directory_iterator(folder_)) {
    const std::string field = '"' + fields.at(pin.filename()) + '"';
    EXPECT_NE(run("bpftool map dump pinned " + pin.string()).find(field), std::string::npos) << pin;
    ++dumped;
  }
  EXPECT_EQ(dumped, fields.size());
}

class ListUpdates : public Sandboxed {};

TEST_F(ListUpdates, WriteOnlyWhatHasChanged) {
  Guard guard(small_maps());
  const auto registry = std::make_shared<Registry>();
  const Policy policy(registry, {}, {});
  const auto change = [&](const RegistryChanges& changes) {
    registry->apply(changes, Now::read().wall);
    guard.update(policy, registry->lists.take_changed(), Now::read());
    return guard.maps().read_lists();
  };
  const Network steady = Network::parse("198.51.100.0/24");
  const Network changing = Network::parse("203.0.113.0/24");
  RegistryChanges first;
  first.lists[{Listed::allowed, steady}] = {};
  first.lists[{Listed::allowed, changing}] = {};
  ASSERT_EQ(change(first).size(), 2U);

  // Writing it again would bring it back.
  guard.maps().erase_list(steady);
  first.lists[{Listed::denied, changing}] = {};
  const auto listed = change(first);
  EXPECT_FALSE(listed.contains(steady));
  EXPECT_EQ(listed.at(changing).listing, EL_DENIED);
  EXPECT_TRUE(guard.maps().settings().has_denied);

  EXPECT_EQ(change({.unlisted = {{Listed::denied, changing}}}).at(changing).listing, EL_ALLOWED);
  EXPECT_FALSE(guard.maps().settings().has_denied);
  EXPECT_TRUE(change({.unlisted = {{Listed::allowed, changing}}}).empty());
}

}  // namespace
}  // namespace edgelimit::testing
