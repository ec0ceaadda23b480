#pragma once

#include "admission/admission.h"
#include "front_end/request_waker.h"
#include "http/service.h"

namespace edgelimit {

// The part that the shim and the HTTP hook share: an exchange that goes through admission, sits
// out its delay or hold without a thread, and only then acts on the decision.
class AdmittingExchange : public Exchange, private Room, private RequestFields {
 public:
  bool advance() final;
  void finish() override;
  void end_early(unsigned status) override { answer_or_abort(status); }

 protected:
  AdmittingExchange(Loop& loop, WorkerContext& worker);

  // Fills in the parts of `admission_request_` that every HTTP request has. If the peer is
  // `trusted`, its X-Request-ID is kept.
  void read_request(Via via, std::string_view method, bool trusted);
  // Call this once `admission_request_` is complete.
  void begin_admission() { stage_ = Stage::deciding; }
  // Answers with a status of our own, and does nothing more.
  void answer_error(unsigned status, std::string_view detail = {});
  // The same if no answer has begun. Otherwise it breaks that answer off.
  void answer_or_abort(unsigned status, std::string_view detail = {});

  std::size_t measure_extras(Amounts& amounts) const override;
  void settle_attempts(unsigned upstream_status);
  void refund_costs();

  // The decision is due. After this, `carry_on` is called for as long as the exchange lasts.
  virtual void act(const Decision& decision) = 0;
  virtual bool carry_on() { return false; }
  // Admission waits for the body. After this, `has_read_body` is called until it is true.
  virtual void begin_reading_body(BodyNeed /*need*/) {}
  virtual bool has_read_body() { return true; }

  Loop& loop_;
  WorkerContext& worker_;
  Admission admission_;
  Request admission_request_;  // what admission is told of `request`
  Timer timer_;
  Instant started_;
  unsigned upstream_status_ = 0;

 private:
  enum class Stage : std::uint8_t { idle, deciding, suspended, reading_body, waiting, acting };

  Answer enter(const Principal* principal, Instant now) final;
  void assign_holder() final;
  std::vector<std::string_view> header(std::string_view name) const final;
  bool passes_header_on(std::string_view name) const final;
  std::string_view query() const final;
  RequestBody body() const final;
  void suspend();
  Credentials read_credentials(Via via);
  void resume();

  Stage stage_ = Stage::idle;
  bool has_waited_for_body_ = false;
  std::string id_;
  // The values of headers that came more than once.
  std::string api_keys_;
  std::string authorizations_;
  std::string cookies_;
  RequestWaker waker_{loop_, [this] { resume(); }};
};

}  // namespace edgelimit
