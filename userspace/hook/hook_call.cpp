#include "hook/hook_call.h"

#include "front_end/answers.h"

namespace edgelimit::hook {
namespace {

// What a waiting call is charged beside its messages.
constexpr std::size_t call_overhead_bytes = 24 << 10;

}  // namespace

HookCall::HookCall(Exchange& exchange, Loop& loop, WorkerContext& worker, WaitBudget& budget)
    : exchange_(exchange), loop_(loop), worker_(worker), budget_(budget) {}

CallStatus HookCall::begin(std::unique_ptr<CallMessages> messages, std::string_view message,
                           std::optional<Instant> deadline) {
  messages_ = std::move(messages);
  requests_.clear();
  next_request_ = 0;
  if (CallStatus status = messages_->read(message, requests_); !status.ok()) return status;
  // Nothing is charged unless the whole call makes sense.
  for (const Description& each : requests_) {
    const std::string wrong = described_.read(each, messages_->source_name(), worker_);
    if (!wrong.empty()) return {GrpcStatus::invalid_argument, "missing or not valid: " + wrong};
  }
  started_ = loop_.now();
  const auto time_left = deadline ? std::optional(*deadline - started_) : std::nullopt;
  const auto longest = messages_->longest_wait(exchange_.request.head, time_left);
  answer_by_ = longest ? std::optional(started_ + *longest) : std::nullopt;
  return {};
}

std::optional<CallStatus> HookCall::decide() {
  Request& request = described_.request;
  const Decision& decision = admission_.decision();
  if (stage_ == Stage::suspended || (stage_ == Stage::delaying && decision.act_at > loop_.now()))
    return std::nullopt;
  stop_waiting();
  for (; next_request_ < requests_.size(); ++next_request_) {
    if (stage_ == Stage::between_requests) {
      // `begin` has left the last description in place.
      if (requests_.size() > 1) described_.read(requests_[next_request_], {}, worker_);
      request.act_by = answer_by_;
      stage_ = Stage::deciding;
    }
    if (stage_ == Stage::deciding) {
      if (!admission_.decide(request, Now::read())) {
        stage_ = Stage::suspended;
        if (start_waiting()) return std::nullopt;
        worker_.meter.add(Count::overloaded);
        return CallStatus{GrpcStatus::unavailable, "too many calls are waiting"};
      }
      stage_ = Stage::delaying;
      // The request has been charged, so with no room to wait it goes ahead now.
      if (answer_by_ && request.is_real() && decision.act_at > decision.made_at &&
          start_waiting()) {
        delay_.wake_at(decision.act_at);
        return std::nullopt;
      }
    }
    add_decision();
  }
  CallStatus status = messages_->status();
  if (status.ok()) send_message(exchange_, messages_->response());
  return status;
}

void HookCall::add_decision() {
  const Decision& decision = admission_.decision();
  head_.clear();
  std::string_view body;
  if (decision.admits()) {
    add_limit_headers(admission_, std::max(loop_.now(), decision.made_at), head_);
  } else {
    body = compose_refusal(admission_, described_.request, decision.made_at, head_);
  }
  messages_->settle(admission_, worker_.shared.limiter);
  messages_->add_decision(admission_, head_, body);
  end_request(status_of(decision));
}

void HookCall::end_request(unsigned status) {
  waker_.cancel();
  if (std::exchange(stage_, Stage::between_requests) != Stage::between_requests)
    admission_.finish(described_.request, {status, 0, started_}, Now::read);
}

void HookCall::end(unsigned status) {
  stop_waiting();
  end_request(status);
  messages_.reset();
}

void HookCall::resume() {
  if (stage_ != Stage::suspended) return;
  stage_ = Stage::deciding;
  exchange_.wake();
}

bool HookCall::start_waiting() {
  // The texts are copied about once more, into the request and the credential check.
  message_bytes_ = 2 * messages_->bytes_held() + admission_.extra_memory();
  if (!budget_.take(admission_.facts().source, call_overhead_bytes + message_bytes_)) return false;
  budget_taken_ = call_overhead_bytes + message_bytes_;
  return true;
}

void HookCall::stop_waiting() {
  delay_.cancel();
  if (budget_taken_ != 0)
    budget_.give_back(admission_.facts().source, std::exchange(budget_taken_, 0));
}

}  // namespace edgelimit::hook
