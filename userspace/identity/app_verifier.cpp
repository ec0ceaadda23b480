#include "identity/app_verifier.h"

#include <spdlog/spdlog.h>

namespace edgelimit {
namespace {

using Meaning = VerifyAnswer::Meaning;

// Short, so that a key works soon after it is made and checks resume soon after an outage.
constexpr Nanos bad_for = 5s;
constexpr Nanos retry_pause = 1s;

}  // namespace

std::optional<Identity> AppVerifier::recall(const Digest& digest, Instant now,
                                            std::optional<Verified>& stale) {
  stale = good_.find(digest);
  if (stale && stale->usable_until <= now) stale.reset();
  if (stale && stale->fresh_until > now) return Identity::of(stale->principal);
  if (const auto failed = stale ? std::nullopt : failed_.find(digest);
      failed && failed->until > now)
    return Identity{.unchecked = failed->unchecked};
  return std::nullopt;
}

Identity AppVerifier::identify(const std::string& header, Instant now, Requester& requester) {
  const Digest digest = keyed_sha256(cache_key_, header);
  std::optional<Verified> stale;
  if (auto identity = recall(digest, now, stale)) return *std::move(identity);
  const auto meanwhile = [&](bool unchecked = false) {
    return stale ? Identity::of(stale->principal) : Identity{.unchecked = unchecked};
  };

  Wakeups wakeups;
  const std::scoped_lock lock(mutex_);
  // A check may have ended since the first look.
  if (auto identity = recall(digest, now, stale)) return *std::move(identity);
  if (!requester.may_wait()) {
    if (!stale && over_budget_.of(requester.source(), now) != 0)
      note_lost_to_budget(requester.source(), now);
    return meanwhile();
  }
  if (!checks_.contains(digest)) {
    // A credential that has been good is no guess, so a neighbour's guesses cannot lock it out.
    const bool renewal = good_.find(digest).has_value();
    if (!renewal && !requester.take_check())
      return {.pending = wait_for_budget(requester, now, wakeups)};
    give_up(checks_.add({digest, header, requester.source(), requester.address(), renewal, now}),
            now, wakeups);
    start_checks(now, wakeups);
    if (!checks_.contains(digest)) return meanwhile(true);
  }
  if (stale && stale->in_grace) return meanwhile();
  if (wait_for(digest, requester, wakeups)) return {.pending = true};
  if (!stale) unchecked_.add(requester.source(), now);
  return meanwhile(true);
}

// A check in progress holds some of its source's budget, and gives it back if it succeeds.
bool AppVerifier::wait_for_budget(Requester& requester, Instant now, Wakeups& wakeups) {
  const Check* latest = checks_.latest_of(requester.source());
  over_budget_.add(requester.source(), now);
  if (latest != nullptr && wait_for(latest->digest, requester, wakeups)) return true;
  note_lost_to_budget(requester.source(), now);
  return false;
}

// Stopping a guesser is what the budget is for, so only other sources' losses are reported.
void AppVerifier::note_lost_to_budget(Source source, Instant now) {
  if (!checks_.has_failed_lately(source, now)) unchecked_.add(source, now);
}

bool AppVerifier::wait_for(const Digest& digest, Requester& requester, Wakeups& wakeups) {
  return waiting_.add(digest, requester.source(), requester.waker(), wakeups);
}

Fetcher::Request AppVerifier::request_with(std::vector<std::string> headers) const {
  headers.emplace_back("Accept: application/json");
  return {url_, std::move(headers), config_.timeout, authorities_, true};
}

void AppVerifier::start_checks(Instant now, Wakeups& wakeups) noexcept {
  while (const Check* check = checks_.start_next(now)) {
    try {
      std::vector headers{check->credential};
      // Otherwise an application that limits by address sees every check come from one.
      if (check->address) headers.push_back("X-Forwarded-For: " + check->address->text());
      fetcher_.fetch(request_with(std::move(headers)),
                     [self = shared_from_this(), check](const Fetcher::Reply& reply) {
                       self->on_reply(*check, reply);
                     });
    } catch (const std::bad_alloc&) {
      unchecked_.add(check->source, now);
      waiting_.release(check->digest, wakeups);
      checks_.finish(*check, false, now);
    }
  }
}

void AppVerifier::give_up(const CheckQueue::Checks& dropped, Instant now,
                          Wakeups& wakeups) noexcept {
  for (const Check& check : dropped) {
    unchecked_.add(check.source, now);
    waiting_.release(check.digest, wakeups);
    try {
      remember(check.digest, {Meaning::silent}, now, true);
    } catch (const std::bad_alloc&) {
      continue;  // Its requests will ask for another check.
    }
  }
}

void AppVerifier::on_reply(const Check& check, const Fetcher::Reply& reply) {
  VerifyAnswer answer = read_verify_answer(config_, check.credential, reply);
  if (answer.meaning == Meaning::bare_success) {
    const std::scoped_lock lock(mutex_);
    if (Now::read().steady >= accepts_anyone_known_until_) {
      // The check keeps its slot for this second request.
      fetcher_.fetch(request_with({}),
                     [self = shared_from_this(), &check, answer](const Fetcher::Reply& second) {
                       self->on_reply_without_credential(check, answer, second);
                     });
      return;
    }
  }
  conclude(check, std::move(answer));
}

void AppVerifier::on_reply_without_credential(const Check& check, const VerifyAnswer& held,
                                              const Fetcher::Reply& reply) {
  const VerifyAnswer answer = read_verify_answer(config_, {}, reply);
  // A 500 is how a careless application meets a missing header, so that counts as an answer.
  if (answer.meaning != Meaning::silent &&
      (answer.meaning != Meaning::unavailable || reply.status == 500)) {
    const std::scoped_lock lock(mutex_);
    accepts_anyone_ = answer.principal != nullptr;
    accepts_anyone_known_until_ = Now::read().steady + config_.cache;
  }
  conclude(check, held);
}

void AppVerifier::judge_bare_success(VerifyAnswer& answer) const {
  if (!accepts_anyone_) {
    answer = {.trouble = "it names no principal, and gave no answer when sent no credential"};
  } else if (!*accepts_anyone_) {
    answer.meaning = Meaning::yes;
  } else if (yeses_ != 0) {
    answer = {Meaning::no};  // It names those whom it knows, and this is its reply to the rest.
  } else {
    answer = {Meaning::unclear, nullptr,
              "it names no principal, and answers 2xx even when sent no credential; see "
              "identity.verify_principal_fields"};
  }
}

void AppVerifier::conclude(const Check& check, VerifyAnswer answer) {
  const Instant now = Now::read().steady;
  Wakeups wakeups;
  const std::scoped_lock lock(mutex_);
  if (answer.meaning == Meaning::bare_success) judge_bare_success(answer);
  remember(check.digest, answer, now);
  note_health(check, answer);

  // Nothing below throws, so the fetcher cannot call again for a check that has ended.
  waiting_.release(check.digest, wakeups);
  checks_.finish(check, answer.meaning != Meaning::yes, now);
  start_checks(now, wakeups);
  // Waiting longer is of use only while the URL answers.
  const Nanos patience_if_light = (answer.meaning == Meaning::silent ? 1 : 3) * config_.timeout;
  give_up(checks_.drop_overdue(now, config_.timeout, patience_if_light), now, wakeups);
}

void AppVerifier::remember(const Digest& digest, const VerifyAnswer& answer, Instant now,
                           bool unchecked) {
  if (answer.meaning == Meaning::yes) {
    ++yeses_;
    good_.assign(digest,
                 {answer.principal, now + config_.cache, now + config_.cache + config_.grace});
    return;
  }
  std::optional<Verified> earlier = good_.find(digest);
  if (earlier && answer.meaning == Meaning::unclear) {
    if (earlier->yeses_seen && earlier->yeses_seen != yeses_) ++earlier->times_singled_out;
    earlier->yeses_seen = yeses_;
  }
  // Some applications say no with a redirect or a 404. That shows when one credential keeps
  // getting it while others get a yes.
  const bool refused =
      answer.meaning == Meaning::no || (earlier && earlier->times_singled_out >= 2);
  if (!refused && earlier && earlier->usable_until > now) {
    earlier->fresh_until = now + retry_pause;
    earlier->in_grace = true;
    good_.assign(digest, *std::move(earlier));
    return;
  }
  good_.erase(digest);
  failed_.assign(digest,
                 {now + std::min(config_.cache, refused ? bad_for : retry_pause), unchecked});
}

void AppVerifier::note_health(const Check& check, const VerifyAnswer& answer) {
  if (answer.meaning == Meaning::yes || answer.meaning == Meaning::no) {
    failures_in_a_row_ = 0;
    failure_.clear();
    return;
  }
  // One odd credential can make an application fail, which says little about the URL.
  const bool may_be_odd = !check.renewal && yeses_ != 0 && answer.meaning != Meaning::silent;
  if (++failures_in_a_row_ < 3 && may_be_odd) return;
  const bool is_new = failure_.empty();
  failure_ = "the verify URL is failing: " + answer.trouble;
  if (is_new) spdlog::warn("{}", failure_);
}

std::string AppVerifier::problem() {
  const std::scoped_lock lock(mutex_);
  const std::string unchecked = unchecked_.summary(Now::read().steady);
  if (unchecked.empty()) return failure_;
  return fmt::format(
      "{}{}more credentials come than the verify URL can check, so some go unchecked: {}", failure_,
      failure_.empty() ? "" : "; ", unchecked);
}

}  // namespace edgelimit
