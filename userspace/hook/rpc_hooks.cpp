#include "hook/rpc_hooks.h"

#include "hook/hook_call.h"

namespace edgelimit {
namespace {

using hook::HookCall;

// Room for about 4,000 calls of the usual size.
constexpr std::size_t max_waiting_bytes = 96 << 20;

// One thread's calls of one service. A few always stand ready for the next that arrive.
class CallPool {
 public:
  CallPool(hook::HookService& service, grpc::ServerCompletionQueue& queue, WorkerContext& worker,
           hook::WaitBudget& budget)
      : service_(service), queue_(queue), worker_(worker), budget_(budget) {
    spare_.reserve(max_spare);
  }

  // False if memory is too short for that.
  bool keep_calls_ready() {
    try {
      for (; !shut_down_ && expecting_ < max_expecting; ++expecting_, ++in_use_) {
        if (spare_.empty())
          spare_.push_back(std::make_unique<HookCall>(service_, queue_, worker_, budget_));
        std::unique_ptr<HookCall> call = std::move(spare_.back());
        spare_.pop_back();
        call->expect_call();
        std::ignore = call.release();  // its tags in the queue own it now
      }
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  void on_event(HookCall::Tag tag, bool ok) {
    if (tag.event == HookCall::Event::arrived) {
      --expecting_;
      shut_down_ |= !ok;
    }
    if (!tag.call->on_event(tag.event, ok)) return;
    --in_use_;
    std::unique_ptr<HookCall> call(tag.call);
    if (call->is_worth_reusing() && spare_.size() < max_spare) spare_.push_back(std::move(call));
  }

  bool is_finished() const { return shut_down_ && in_use_ == 0; }

 private:
  static constexpr std::size_t max_expecting = 16;
  static constexpr std::size_t max_spare = 32;

  hook::HookService& service_;
  grpc::ServerCompletionQueue& queue_;
  WorkerContext& worker_;
  hook::WaitBudget& budget_;
  std::vector<std::unique_ptr<HookCall>> spare_;
  std::size_t expecting_ = 0;
  std::size_t in_use_ = 0;  // expecting a call, or serving one
  bool shut_down_ = false;
};

}  // namespace

struct RpcHooks::State {
  explicit State(SharedState& its_shared) : shared(its_shared) {}

  void serve(grpc::ServerCompletionQueue& queue) {
    WorkerContext worker(shared);
    CallPool checks(*check, queue, worker, budget);
    CallPool envoys(*envoy, queue, worker, budget);
    while (!checks.is_finished() || !envoys.is_finished()) {
      const bool ready = checks.keep_calls_ready() && envoys.keep_calls_ready();
      void* next = nullptr;
      bool ok = false;
      const auto retry_at = ready ? std::chrono::system_clock::time_point::max()
                                  : std::chrono::system_clock::now() + 20ms;
      if (queue.AsyncNext(&next, &ok, retry_at) != grpc::CompletionQueue::GOT_EVENT) continue;
      const HookCall::Tag tag = *static_cast<HookCall::Tag*>(next);
      (&tag.call->service() == check.get() ? checks : envoys).on_event(tag, ok);
    }
  }

  SharedState& shared;
  hook::WaitBudget budget{max_waiting_bytes};
  std::unique_ptr<hook::HookService> check = hook::make_check_service();
  std::unique_ptr<hook::HookService> envoy = hook::make_envoy_service();
};

RpcHooks::RpcHooks(SharedState& shared) : state_(std::make_unique<State>(shared)) {}

RpcHooks::~RpcHooks() = default;

AsyncServices RpcHooks::services() {
  State& state = *state_;
  return {.services = {&state.check->service(), &state.envoy->service()},
          .serve = [&state](grpc::ServerCompletionQueue& queue) { state.serve(queue); },
          .permits =
              [&state](const Address& caller) {
                return state.shared.snapshots.get()->policy->may_call_hook(caller);
              },
          .refusal = hook::caller_refusal};
}

}  // namespace edgelimit
