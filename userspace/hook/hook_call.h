#pragma once

#include "front_end/request_waker.h"
#include "hook/call_messages.h"
#include "hook/wait_budget.h"

namespace edgelimit::hook {

// Takes the requests that one gRPC call asks about through admission, one after another, and can
// then be used for another call. It never blocks, and belongs to its worker's thread.
class HookCall {
 public:
  HookCall(Exchange& exchange, Loop& loop, WorkerContext& worker, WaitBudget& budget);
  HookCall(const HookCall&) = delete;
  HookCall& operator=(const HookCall&) = delete;
  ~HookCall() { stop_waiting(); }

  CallStatus begin(std::unique_ptr<CallMessages> messages, std::string_view message,
                   std::optional<Instant> deadline);
  // The call's status, and its response has been sent if that is OK. Nothing if it has to wait; it
  // wakes the exchange when that is over.
  std::optional<CallStatus> decide();
  // Lets go of all that the call holds. A request that was not answered is logged with `status`.
  void end(unsigned status);

  // What its messages hold while it waits.
  std::size_t bytes_held() const { return budget_taken_ != 0 ? message_bytes_ : 0; }

 private:
  enum class Stage : std::uint8_t { between_requests, deciding, suspended, delaying };

  void add_decision();
  void end_request(unsigned status);
  void resume();
  // False if waiting calls hold too much already.
  bool start_waiting();
  void stop_waiting();

  Exchange& exchange_;
  Loop& loop_;
  WorkerContext& worker_;
  WaitBudget& budget_;

  std::unique_ptr<CallMessages> messages_;
  std::vector<Description> requests_;
  std::size_t next_request_ = 0;
  std::optional<Instant> answer_by_;  // if leaky waits are spent here

  Stage stage_ = Stage::between_requests;
  Instant started_;
  DescribedRequest described_;
  Admission admission_{worker_, [this] { return waker_.make(); }};
  Head head_;

  Timer delay_{loop_, exchange_};
  RequestWaker waker_{loop_, [this] { resume(); }};
  std::size_t message_bytes_ = 0;
  std::size_t budget_taken_ = 0;  // not 0 while it waits
};

}  // namespace edgelimit::hook
