#pragma once

#include "hook/hook_service.h"
#include "hook/wait_budget.h"

namespace edgelimit::hook {

constexpr std::string_view caller_refusal =
    "this caller may not use the hook; add it to hook.allow, or use mutual TLS";

// Takes one gRPC call from its arrival to its answer, and can then be used for another. It never
// blocks: each step is taken when one of its tags comes out of the completion queue. Only the
// thread that owns the queue and the WorkerContext may use it.
class HookCall {
 public:
  enum class Event : std::uint8_t {
    arrived,
    woken,     // a wait is over
    answered,  // gRPC has sent the answer, or has given up
    closed,    // the call is over for the caller; if it has no answer yet, it was cancelled
  };
  struct Tag {
    HookCall* call;
    Event event;
  };

  HookCall(HookService& service, grpc::ServerCompletionQueue& queue, WorkerContext& worker,
           WaitBudget& budget);
  HookCall(const HookCall&) = delete;
  HookCall& operator=(const HookCall&) = delete;
  ~HookCall();

  void expect_call();
  // True once gRPC holds none of its tags, and it may be reused or destroyed.
  bool on_event(Event event, bool ok);

  HookService& service() const { return service_; }
  // False if it has kept the buffers of a large call, or ran out of memory halfway through a step.
  bool is_worth_reusing() const { return worth_reusing_; }

 private:
  class WakeAlarm;
  enum class Stage : std::uint8_t { between_requests, deciding, delaying };

  void* tag(Event event) { return &tags_.at(static_cast<std::size_t>(event)); }

  void step(Event event);
  grpc::Status read_call();
  // The call's status, or nothing if it has to wait.
  std::optional<grpc::Status> decide_requests();
  void add_decision();
  std::function<void()> make_waker();
  // False if waiting calls hold too much already. With no `delay`, it waits for the waker.
  bool start_waiting(std::optional<Nanos> delay);
  void stop_waiting();
  void end_request(unsigned status);
  void answer(grpc::Status status);

  HookService& service_;
  grpc::ServerCompletionQueue& queue_;
  WorkerContext& worker_;
  WaitBudget& budget_;
  std::array<Tag, 4> tags_{{{this, Event::arrived},
                            {this, Event::woken},
                            {this, Event::answered},
                            {this, Event::closed}}};
  int tags_out_ = 0;
  bool closed_ = false;
  bool worth_reusing_ = true;

  std::optional<WireCall> wire_;
  std::unique_ptr<CallMessages> messages_;
  std::vector<Description> requests_;
  std::size_t next_request_ = 0;
  std::optional<Instant> answer_by_;  // if leaky waits are spent here

  Stage stage_ = Stage::between_requests;
  Instant started_;
  DescribedRequest described_;
  Admission admission_;
  Head head_;

  std::shared_ptr<WakeAlarm> alarm_;
  std::size_t budget_taken_ = 0;  // not 0 while it waits
};

}  // namespace edgelimit::hook
