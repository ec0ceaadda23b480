#pragma once

#include "admission/wakeup.h"
#include "admission/worker_context.h"

namespace edgelimit {

// Finds every principal that one request's credentials prove. The application may go by any of
// them, so none may be overlooked.
class Identification final : private Requester {
 public:
  enum class Result : std::uint8_t { done, pending, too_many };

  // The views need last only for one call of `run`.
  struct Input {
    const Snapshot& snapshot;
    const Credentials& credentials;
    const Principal* vouched;
    const Facts& facts;
    std::span<const std::string> readings;
    Now now;
  };

  Identification(WorkerContext& worker, Wakeup& wakeup) : worker_(worker), wakeup_(wakeup) {}

  // After `pending`, the wakeup fires once a check has ended, and this must be called again.
  Result run(const Input& input);

  // Without repeats, in the order of their carriers, and the vouched one last. They last until
  // the next `run` or `clear`, whatever becomes of their keys.
  std::span<const Principal* const> principals() const { return principals_; }
  // Whom the upstream is told of: the first, unless its carrier proves another id as well.
  const Principal* named() const { return named_; }

  // Nothing proved a principal, but one credential went unchecked for want of capacity.
  bool is_unsure() const { return unchecked_ && principals_.empty(); }

  // The request was admitted, so the checks of its good credentials go back to its source's budget.
  void refund_checks(Now now);
  void clear();

 private:
  struct Check {
    Ticket::Hold hold;
    std::size_t credential;
    bool verified = false;
  };

  Source source() const override { return input_->facts.source; }
  std::optional<Address> address() const override;
  void count_rejection(std::string_view reason) override { rejections_.emplace_back(reason); }
  bool may_wait() const override;
  bool take_check() override;
  std::function<void()> waker() override { return wakeup_.trigger(); }

  bool try_each(std::span<const Credential> credentials);
  Identity identify(const Credential& credential);
  void add(const Principal& principal);

  WorkerContext& worker_;
  Wakeup& wakeup_;
  const Input* input_ = nullptr;  // during `run`
  std::size_t trying_ = 0;        // the credential that the verifiers are looking at
  std::optional<Instant> pending_since_;
  std::vector<const Principal*> principals_;
  Principal first_key_;  // a copy of the first principal, if an API key proved it
  std::vector<std::shared_ptr<const Principal>> owners_;  // of the others
  const Principal* named_ = nullptr;
  bool unchecked_ = false;
  std::vector<Check> checks_;
  std::vector<std::string> rejections_;  // of this run; only the last run's are counted
};

}  // namespace edgelimit
