// Shares the upstream's time out over a tree of flows:
//
//   all -+- customers (85%) --- tenant, by weight --- principal
//        +- anonymous (15%) -+- regulars (90%) --+- /16 or /32 --- /24 or /48 --- source
//                            +- newcomers (10%) -+
//
// What one flow does not use goes to its siblings. Every amount is in places: 2.5 means that two
// and a half requests were in progress, on average, over the last few seconds.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <limits>
#include <unordered_map>

#include "overload/place.h"

namespace edgelimit {

using PlaceList = boost::intrusive::list<
    Place, boost::intrusive::member_hook<Place, decltype(Place::in_line), &Place::in_line>>;

// A node of the tree. Only FairQueue looks inside.
struct Flow : boost::intrusive::set_base_hook<>, boost::intrusive::list_base_hook<> {
  struct ByRank {
    bool operator()(const Flow& a, const Flow& b) const { return a.rank < b.rank; }
  };

  Flow* parent = nullptr;
  std::uint64_t key = 0;
  double weight = 1;
  // These three are multiplied by a scale that grows with time. That makes the past count for
  // less without touching every flow.
  double usage = 0;
  double demand = 0;
  double rank = 0;         // the sibling with the least is served next
  double usage_scale = 0;  // the scale up to which `usage` has been added up
  // The share of each of its children, for each unit of weight, if they cannot all be satisfied.
  double level = std::numeric_limits<double>::infinity();
  Seconds cost{};          // of one of a leaf's requests; 0 until one has been measured
  Seconds typical_cost{};  // of those that it has lately asked for
  std::uint32_t attached = 0;
  std::uint32_t waiting = 0;
  std::uint32_t upstream = 0;
  std::uint32_t serving = 0;

  boost::intrusive::list<Flow> children;
  boost::intrusive::multiset<Flow, boost::intrusive::compare<ByRank>> waiting_children;
  PlaceList line;  // oldest first
};

class FairQueue {
 public:
  // Past this many, new flows share one with their siblings.
  static constexpr std::size_t max_flows = 1 << 15;

  explicit FairQueue(std::uint64_t secret) : secret_(secret) {}
  FairQueue(const FairQueue&) = delete;
  FairQueue& operator=(const FairQueue&) = delete;
  ~FairQueue() { restart({}, {}); }

  // Forgets every flow. Demand is measured from `since`, which is in the past.
  void restart(Instant since, Instant now);
  // Must come before any call below that is made at a new time.
  void advance(double capacity, Instant now);

  // Works out every flow's share, as `advance` does a few times a second.
  void share_out();

  // Gives the place its flow, and adds it to that flow's demand, at `cost` unless it knows
  // better. Returns the cost that it took.
  Seconds attach(Place& place, bool regular, Seconds cost);
  void detach(Place& place);

  void count_upstream(const Place& place, int change);
  // The place's flow is charged from `earlier` before `start_serving` until `stop_serving`.
  void start_serving(Place& place, Seconds earlier = {});
  void stop_serving(Place& place, bool answered);

  // Whether some flow that it belongs to asks for less than its share. If `in_moderation`, that
  // flow must also have no more than its share upstream at this moment.
  bool is_light(const Place& place, bool in_moderation) const;
  // How many places its principal or source holds.
  static std::size_t held_by_sender_of(const Place& place) {
    return place.flow != nullptr ? place.flow->upstream : 0;
  }
  // For a tenant, or for anonymous clients together if that is 0. Both are in places.
  std::pair<double, double> demand_and_share(std::uint64_t tenant) const;

  double demand() const { return demand_of(root_); }
  std::size_t waiting() const { return root_.waiting; }
  void enqueue(Place& place);
  void remove(Place& place);
  // The line of the flow that has had the least, from the root down. Someone must be waiting.
  PlaceList& neediest_line();
  // The neediest line under each child of the root, or null where nobody waits.
  std::array<PlaceList*, 2> neediest_line_of_each_group();
  // The oldest request of the flow that has had the most.
  Place& most_expendable();

 private:
  Flow& child_of(Flow& parent, std::uint64_t id, double weight);
  Flow& leaf_for(const Sender& sender, bool regular);
  PlaceList& neediest_line_under(Flow& top);
  void refresh(Flow& flow);
  double demand_of(const Flow& flow) const;
  double share_of(const Flow& flow) const;
  void find_level(Flow& flow, double share);
  void forget_idle_flows();
  void rescale();

  std::uint64_t secret_;
  Flow root_;
  std::unordered_map<std::uint64_t, Flow> flows_;
  std::vector<std::pair<double, double>> asks_;  // scratch: demand for each weight, and weight
  double capacity_ = 1;
  double scale_ = 1;
  double coverage_ = 1;  // the part of the remembered past that has been measured
  double demand_when_shared_ = 0;
  Instant now_, since_, scale_from_, shared_at_;
};

}  // namespace edgelimit
