#include "front_end/admitting_exchange.h"

#include "admission/holders.h"
#include "fields/listed_fields.h"
#include "front_end/answers.h"

namespace edgelimit {
namespace {

bool is_request_id(std::string_view id) {
  return !id.empty() && id.size() <= 128 &&
         std::ranges::all_of(id, [](char c) { return c > ' ' && c < 0x7f; });
}

}  // namespace

AdmittingExchange::AdmittingExchange(Loop& loop, WorkerContext& worker)
    : loop_(loop),
      worker_(worker),
      admission_(worker, [this] { return waker_.make(); }),
      timer_(loop, *this) {}

void AdmittingExchange::read_request(Via via, std::string_view method, bool trusted) {
  const Head& head = request.head;
  started_ = loop_.now();
  if (trusted && is_request_id(head.get(Header::request_id))) {
    id_ = head.get(Header::request_id);
  } else {
    worker_.make_request_id(id_);
  }
  admission_request_ = {.via = via,
                        .method = method,
                        .id = id_,
                        .origin = head.get(Header::origin),
                        .preflight = method == "OPTIONS" && head.has(Header::origin) &&
                                     head.has(Header::preflight_method),
                        .credentials = read_credentials(via),
                        .fields = this,
                        .room = this};
}

// The credentials that the upstream will get to see.
Credentials AdmittingExchange::read_credentials(Via via) {
  const Head& head = request.head;
  Credentials shown{head.joined(Header::api_key, "\n", api_keys_),
                    head.joined(Header::authorization, "\n", authorizations_),
                    head.joined(Header::cookie, "; ", cookies_), this};
  if (via == Via::shim) {
    // The shim drops what Connection names. What a proxy that asks a hook drops is not known.
    if (!head.has(Header::connection)) return shown;
    if (!shown.api_key.empty() && head.lists(Header::connection, "x-api-key")) shown.api_key = {};
    if (!shown.authorization.empty() && head.lists(Header::connection, "authorization"))
      shown.authorization = {};
    if (!shown.cookies.empty() && head.lists(Header::connection, "cookie")) shown.cookies = {};
  } else if (head.has(Header::disguised)) {
    // Such a proxy may also pass on X_API_Key, which CGI-style servers take for the real header.
    std::string keys(shown.api_key);
    for (std::size_t i = 0; i < head.size(); ++i) {
      if (head[i].header != Header::disguised) continue;
      std::string name(head[i].name);
      std::ranges::replace(name, '_', '-');
      if (classify(name) == Header::api_key) (keys += '\n') += head[i].value;
    }
    shown.api_key = api_keys_ = std::move(keys);
  }
  return shown;
}

std::vector<std::string_view> AdmittingExchange::header(std::string_view name) const {
  // The target may name the host, and a hook's own Host is not the client's.
  if (name == "host") return {admission_request_.host};
  std::vector<std::string_view> values;
  for (std::size_t i = 0; i < request.head.size(); ++i) {
    if (is_same_header(request.head[i].name, name)) values.push_back(request.head[i].value);
  }
  return values;
}

bool AdmittingExchange::passes_header_on(std::string_view name) const {
  const Head& head = request.head;
  if (name == "host") return true;
  if (head.lists(Header::connection, name)) return false;
  for (std::size_t i = 0; i < head.size(); ++i) {
    if (!iequals(head[i].name, name)) continue;
    // The shim believes these only from a trusted proxy, and the last two from nobody.
    const Header kind = head[i].header;
    const bool is_proxys = kind >= Header::forwarded_for && kind <= Header::request_id;
    return (!is_proxys || client.peer->shared) && kind != Header::identity &&
           kind != Header::disguised;
  }
  return false;
}

RequestBody AdmittingExchange::body() const {
  using enum RequestBody::State;
  const RequestBody::State unfinished = has_waited_for_body_ ? cut_short : arriving;
  return {request.body.view(), request.ended ? whole : unfinished, request.length.value_or(0)};
}

// A hook's own target is /check. The client's comes in a header.
std::string_view AdmittingExchange::query() const {
  const Head& head = request.head;
  std::string_view target =
      admission_request_.via == Via::shim ? head.target() : head.get(Header::forwarded_uri);
  take_until(target, '?');
  return target;
}

Room::Answer AdmittingExchange::enter(const Principal* principal, Instant now) {
  Ledger& ledger = worker_.shared.ledger;
  Peer& peer = *client.peer;
  // It is measured as it will be if it is let in.
  has_room = peer.identified = true;
  if (principal == nullptr) {
    holding.assign(ledger, holder_of(*admission_request_.address, worker_, now), {}, measure());
  } else {
    holding.assign(ledger, holder_of(*principal, worker_.policy()), principal->id.text, measure());
    // From now on the connection does not suffer for what others at its address hold.
    if (peer.holding.holder().kind == Holder::Kind::anonymous) {
      peer.holding.assign_like(holding, peer.holding.amounts());
      peer.provisional = peer.holding.has_too_many_connections();
    }
  }
  if (peer.provisional) {
    peer.holding.refresh();
    peer.provisional = peer.holding.has_too_many_connections();
  }
  has_room = false;
  if (peer.provisional || holding.is_over_bound()) {
    to_session.close = peer.provisional;
    return Answer::over_bound;
  }
  if (const std::optional<Resource> scarce = holding.unfair_use(Pressure::refusing, now)) {
    ledger.count_refusal(*scarce, now);
    return Answer::scarce;
  }
  has_room = true;
  return Answer::granted;
}

void AdmittingExchange::assign_holder() {
  if (admission_request_.address && client.peer->shared) {
    holding.assign(worker_.shared.ledger,
                   holder_of(*admission_request_.address, worker_, loop_.now()), {}, {});
  } else {
    holding.assign_like(client.peer->holding, {});
  }
}

std::size_t AdmittingExchange::measure_extras(Amounts& /*amounts*/) const {
  return api_keys_.capacity() + authorizations_.capacity() + cookies_.capacity() +
         admission_.extra_memory();
}

void AdmittingExchange::answer_or_abort(unsigned status, std::string_view detail) {
  if (client.head_sent || upstream_status_ != 0) {
    to_session.abort = true;
    return;
  }
  if (stage_ == Stage::waiting) settle_attempts(0);
  answer_error(status, detail);
}

bool AdmittingExchange::advance() {
  switch (stage_) {
    case Stage::idle:
      return false;
    case Stage::reading_body: {
      const std::size_t gathered_before = to_session.gathers_body;
      if (!has_read_body()) return to_session.gathers_body != gathered_before;
      has_waited_for_body_ = true;
      stage_ = Stage::deciding;
      return true;
    }
    case Stage::suspended:
      if (admission_.next_look().value_or(Instant::max()) > loop_.now() &&
          admission_request_.client_left == client.hung_up)
        return false;
      [[fallthrough]];
    case Stage::deciding:
      admission_request_.client_left = client.hung_up;
      if (!admission_.decide(admission_request_, Now::read())) {
        suspend();
        return true;
      }
      stage_ = Stage::waiting;
      if (admission_.decision().act_at > loop_.now()) timer_.wake_at(admission_.decision().act_at);
      [[fallthrough]];
    case Stage::waiting:
      to_session.ignores_body = !admission_.decision().admits();
      if (admission_.decision().act_at > loop_.now()) return false;
      admission_.end_wait();
      stage_ = Stage::acting;
      act(admission_.decision());
      return true;
    case Stage::acting:
      break;
  }
  return carry_on();
}

void AdmittingExchange::suspend() {
  if (const BodyNeed need = admission_.awaited_body(); need != BodyNeed::none) {
    stage_ = Stage::reading_body;
    begin_reading_body(need);
    return;
  }
  stage_ = Stage::suspended;
  if (const auto next_look = admission_.next_look()) timer_.wake_at(*next_look);
}

void AdmittingExchange::answer_error(unsigned status, std::string_view detail) {
  stage_ = Stage::idle;
  response.clear();
  add_limit_headers(admission_, loop_.now(), response.head);
  answer(status, {},
         compose_answer(worker_.policy().config().responses, admission_request_, status, 1s,
                        response.head, detail));
}

void AdmittingExchange::settle_attempts(unsigned upstream_status) {
  if (admission_.permit().has_attempts())
    admission_.permit().settle_attempts(upstream_status, Now::read());
  if (upstream_status == 0 && upstream_status_ == 0) refund_costs();
}

void AdmittingExchange::refund_costs() {
  if (admission_.permit().has_costs()) admission_.permit().refund_costs(Now::read());
}

void AdmittingExchange::finish() {
  // A request that never got past its wait was no attempt at anything.
  if (stage_ == Stage::waiting) settle_attempts(0);
  // The log shows the decision's own status, even where nginx was sent it wrapped in a 403.
  const Decision& decision = admission_.decision();
  const unsigned status = decision.admits() ? response.head.status : status_of(decision);
  if (admission_request_.address) {
    admission_.finish(admission_request_,
                      {client.head_sent ? status : client_left, upstream_status_, started_},
                      Now::read);
  }
  timer_.cancel();
  waker_.cancel();
  for (std::string* joined : {&api_keys_, &authorizations_, &cookies_}) {
    if (joined->capacity() > 1024) std::string().swap(*joined);
  }
  admission_request_ = {};
  upstream_status_ = 0;
  has_waited_for_body_ = false;
  stage_ = Stage::idle;
}

void AdmittingExchange::resume() {
  if (stage_ != Stage::suspended) return;
  stage_ = Stage::deciding;
  wake();
}

}  // namespace edgelimit
