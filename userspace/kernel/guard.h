#pragma once

#include <span>

#include "kernel/attach.h"
#include "kernel/clock.h"
#include "policy/policy.h"

namespace edgelimit {

struct InterfaceStatus {
  std::string name;
  std::optional<AttachMode> mode;  // none while it is not attached
  std::string reason;
  bool adopted = false;  // an earlier run's program was there
};

// Where the maps of the daemon with that state folder are pinned.
FilePath pin_folder_for(const FilePath& state_dir);
std::vector<FilePath> pin_folders();

// Maps that an earlier run left, pinned or on one of the interfaces. Says so if they are
// unreadable.
std::optional<KernelMaps> find_earlier_maps(const FilePath& pin_folder,
                                            const std::vector<std::string>& interfaces);

bool is_guarded_with(const KernelMaps& maps, unsigned ifindex);

// The kernel's half of a running daemon: it keeps the maps in step with the policy, and the
// program on its interfaces. Destroying it leaves the program attached.
class Guard {
 public:
  explicit Guard(KernelMaps maps);

  const KernelMaps& maps() const { return maps_; }

  // Writes the settings and the whole of the lists.
  void apply(const Policy& policy, Now now);
  // The same, but after the first time it writes only the listings that have `changed`, and those
  // that an earlier call failed to write.
  void update(const Policy& policy, std::span<const ChangedListing> changed, Now now);

  // Does nothing if it is attached that way already.
  void attach(const std::string& name, AttachMode mode);
  // Like `attach`, but a failure is only noted, and `maintain` tries again.
  void attach_when_possible(const std::string& name, AttachMode mode);
  void detach(const std::string& name);

  // Resets the clock, and attaches again to interfaces that were made anew or lost the program.
  void maintain();

  std::vector<InterfaceStatus> interfaces() const;
  // The names that were asked for, whatever the interfaces are called now.
  std::vector<std::string> names() const;

 private:
  struct Interface {
    AttachMode wanted = AttachMode::automatic;
    InterfaceStatus status;
    unsigned ifindex = 0;
    Fd lock;
  };

  void set_clock();
  void write_settings(const Policy& policy);
  void write_lists(const Registry& registry, Now now);
  void attach_to(Interface& interface, const std::string& name, AttachMode mode);
  // Clears the status's mode unless the program is still there in that mode.
  static void inspect(Interface& interface, const std::string& name);
  static void release(Interface& interface);

  KernelMaps maps_;
  KernelClock clock_;
  std::map<std::string, Interface> interfaces_;
  // Networks that may be wrong in the kernel's list, and whether it has them as denied.
  boost::unordered_flat_map<Network, bool, NetworkHash> unwritten_;
  bool knows_lists_ = false;  // every other network is right
};

}  // namespace edgelimit
