"""The hooks themselves. test_default_policy.py runs the policy through real proxies."""

import shutil
import socket

import pytest

from support.client import ask, connect, get, is_listening, timed
from support.daemon import key_table
from support.front import FRONT, SNIPPETS, start_front
from support.rpc import CHECK, ENVOY, OK, OVER_LIMIT, call, envoy_request, field, pairs, parse
from support.wire import A, EDGE

HOOKS = {**FRONT, "hook.grpc_listen": "127.0.0.1:8082"}
ASKING = {
    "X-Forwarded-For": "198.51.100.7",
    "X-Forwarded-Method": "GET",
    "X-Forwarded-Uri": "/api/x?a=1",
}


def check(path="/check", **headers):
    return get(
        path,
        headers={**ASKING, **{name.replace("_", "-"): value for name, value in headers.items()}},
        port=8081,
    )


@pytest.mark.quick
class TestForwardAuth:
    def test_check_answers_200_or_the_whole_429_and_nginx_gets_403(self, start):
        start(HOOKS, key_table("k1", tenant="acme"))
        admitted = check(X_API_Key="k1")
        assert (admitted.status, admitted.body) == (200, b"")
        assert [
            admitted.headers[name]
            for name in ("X-Edgelimit-Principal", "X-Edgelimit-Tenant", "X-RateLimit-Remaining")
        ] == ["k1", "acme", "2"]
        assert [check().status for _ in range(3)] == [200] * 3
        plain, for_nginx = check(), check("/check/nginx")
        assert (plain.status, plain.json["code"], for_nginx.status) == (
            429,
            "TOO_MANY_REQUESTS",
            403,
        )
        assert int(for_nginx.headers["Retry-After"]) >= 55

    def test_a_call_without_the_needed_headers_is_an_error_that_names_them(self, start):
        start(HOOKS, '[[rule]]\nmatch.host = "a.test"\nfixed = { limit = 1, window = "1m" }')
        for path in ("/check", "/check/nginx"):
            reply = get(path, port=8081)
            assert reply.status == 400
            assert (
                "X-Forwarded-For, X-Forwarded-Method, X-Forwarded-Host, X-Forwarded-Uri"
                in reply.json["message"]
            )
        assert check(X_Forwarded_Host="a.test", X_Forwarded_For="junk").status == 400
        assert check("/other").status == 404

    def test_a_hook_strikes_and_marks_known_but_never_holds(self, start):
        daemon = start({**HOOKS, "limits.slow_after": 1}, key_table("k1"))
        assert [check().status for _ in range(10)] == [200] * 3 + [429] * 7
        check(X_Forwarded_For="198.51.100.8", X_API_Key="k1")
        assert (
            daemon.source("198.51.100.7")["strikes"],
            daemon.source("198.51.100.8")["state"],
        ) == (7, "known")
        assert daemon.status()["requests"]["held"] == 0

    def test_the_shim_and_the_hook_share_counters_and_explain_names_the_doors(self, start):
        daemon = start(
            {"hook.listen": ["127.0.0.1:8081", "unix:hook.sock"]}, "[[rule]]\nconcurrency = 1"
        )
        with socket.socket(socket.AF_UNIX) as local:
            local.connect(str(daemon.folder / "hook.sock"))
            assert ask(local, "/check", headers=ASKING).status == 200
        assert [check().status, get(forwarded="198.51.100.7").status, check().status] == [
            200,
            200,
            429,
        ]
        explained = daemon.json("explain", "GET", "/api/x", "--source", "198.51.100.7")
        assert [each["doors"] for each in explained["rules"]] == ["shim, hooks", "shim only"]

    def test_a_leaky_rule_delays_the_answer(self, start):
        start(HOOKS, '[[rule]]\nleaky = { rate = "1/s", burst = 2 }')
        replies, seconds = timed(lambda: [check().status for _ in range(2)])
        assert replies == [200, 200] and seconds >= 0.99


@pytest.mark.parametrize(
    "kind, cause",
    [
        ("concurrency = 2", "concurrency"),
        ('bandwidth = { rate = "1MB/s" }', "bandwidth"),
        ('count = "failures"\nfixed = { limit = 1, window = "1m" }', "failures"),
    ],
)
def test_with_no_shim_a_rule_that_needs_one_stops_the_start(daemons, kind, cause):
    said = daemons(HOOKS, "[[rule]]\n" + kind).fail_to_start()
    assert cause in said and "no shim" in said and "edgelimit.toml:" in said


def test_only_loopback_and_listed_callers_may_ask(start, wire):
    remote = {**HOOKS, "hook.listen": "0.0.0.0:8081", "hook.grpc_listen": "0.0.0.0:8082"}
    daemon = start(remote)
    message = field(1, "203.0.113.9") + field(3, "/api/x")
    assert ask(wire.connect(A, 8081), "/check", headers=ASKING).status == 403
    with pytest.raises(ConnectionError, match="hook.allow"):
        call(CHECK, message, f"{EDGE}:8082")
    assert daemon.rows("dump", "sources") == []
    daemon.reload({**remote, "hook.allow": ["198.51.100.0/24"]})
    assert ask(wire.connect(A, 8081), "/check", headers=ASKING).status == 200
    assert call(CHECK, message, f"{EDGE}:8082")[2] == [200]


def test_mutual_tls_admits_callers_by_certificate(start, authority):
    cert, key = authority.localhost()
    start(
        {**HOOKS, "hook.tls.cert": cert, "hook.tls.key": key, "hook.tls.client_ca": authority.cert}
    )
    identity = authority.issue("proxy")
    assert (
        ask(
            connect(port=8081, tls=authority.client_context(identity)), "/check", headers=ASKING
        ).status
        == 200
    )
    with pytest.raises(OSError):
        ask(connect(port=8081, tls=authority.client_context()), "/check", headers=ASKING)
    message = field(1, "203.0.113.9") + field(3, "/api/x")
    assert call(CHECK, message, "localhost:8082", authority.cert, *reversed(identity))[2] == [200]
    with pytest.raises(ConnectionError):
        call(CHECK, message, "localhost:8082", authority.cert)


@pytest.mark.quick
class TestGrpc:
    CLIENT = {"remote_address": "198.51.100.7", "path": "/api/x?a=1", "method": "GET"}

    def test_envoy_gets_a_status_a_descriptor_headers_and_a_body(self, start):
        start(HOOKS, key_table("k1"))
        replies = [call(ENVOY, envoy_request(self.CLIENT, {"api_key": "k1"})) for _ in range(4)]
        assert [reply[1] for reply in replies] == [[OK]] * 3 + [[OVER_LIMIT]]
        first, second = map(parse, replies[0][2])
        assert first == second and (first[1], first[3], parse(first[4][0])[1]) == ([OK], [2], [60])
        assert parse(first[2][0]) == {1: [3], 2: [2], 3: [b"default-authenticated"]}
        assert pairs(replies[0][4]) == {"x-edgelimit-principal": "k1"}
        assert {"content-type": "application/json", "x-ratelimit-remaining": "0"}.items() <= pairs(
            replies[3][3]
        ).items()
        assert "retry-after" in pairs(replies[3][3]) and b"TOO_MANY_REQUESTS" in replies[3][5][0]

    def test_hits_addend_is_the_cost_and_clients_are_judged_apart(self, start):
        start(HOOKS)
        assert [call(ENVOY, envoy_request(self.CLIENT, hits=hits))[1] for hits in (4, 2, 2, 1)] == [
            [OVER_LIMIT],
            [OK],
            [OVER_LIMIT],
            [OK],
        ]
        reply = call(
            ENVOY, envoy_request({**self.CLIENT, "remote_address": "198.51.100.8"}, self.CLIENT)
        )
        assert (reply[1], [parse(each)[1] for each in reply[2]]) == (
            [OVER_LIMIT],
            [[OK], [OVER_LIMIT]],
        )

    def test_an_incomplete_call_is_an_error_that_names_the_keys(self, start):
        start(HOOKS)
        for message in (envoy_request(), envoy_request({"generic_key": "x"})):
            with pytest.raises(ConnectionError, match="remote_address, path"):
                call(ENVOY, message)
        with pytest.raises(ConnectionError, match="source, path"):
            call(CHECK, b"")

    def test_check_takes_a_principal_tenant_and_cost(self, start):
        daemon = start(
            {**HOOKS, "hook.grpc_listen": "unix:grpc.sock", "limits.authenticated_per_minute": 100},
            '[[rule]]\nname = "tenant"\nkey = ["tenant"]\nfixed = { limit = 10, window = "1m" }',
        )
        replies = [
            call(
                CHECK,
                field(3, "/api/x") + field(5, user) + field(6, "acme") + field(8, 4),
                f"unix:{daemon.folder}/grpc.sock",
            )
            for user in ("u1", "u2", "u1")
        ]
        assert [(reply[2], reply[4], reply.get(8)) for reply in replies] == [
            ([200], [b"tenant"], [6]),
            ([200], [b"tenant"], [2]),
            ([429], [b"tenant"], [2]),
        ]
        assert 1 not in replies[2] and replies[2][5][0] >= 55

    def test_health_and_reflection_work(self, start):
        start(HOOKS)
        assert call("/grpc.health.v1.Health/Check", b"") == {1: [1]}
        listing = call(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", field(7, "*")
        )
        names = {parse(each)[1][0].decode() for each in parse(listing[6][0])[1]}
        assert {"edgelimit.v1.Limiter", "envoy.service.ratelimit.v3.RateLimitService"} <= names


@pytest.mark.parametrize("name, closed", [("nginx", 500), ("caddy", 502)])
def test_the_snippets_fail_closed(request, name, closed):
    start_front(name, request)
    assert get().status == closed


@pytest.mark.parametrize("name", ["nginx", "caddy"])
def test_the_snippets_fail_open_when_changed_as_they_say(daemons, request, folder, name):
    snippets = shutil.copytree(SNIPPETS, folder / "snippets")
    for path, old, new in [
        ("nginx/edgelimit-server.conf", "# error_page", "error_page"),
        ("edgelimit.caddy", "127.0.0.1:8081 {", "127.0.0.1:8081 127.0.0.1:8089 {"),
    ]:
        (snippets / path).write_text((snippets / path).read_text().replace(old, new))
    daemon = daemons(FRONT).start()
    stand_in = "http://:8089 {\nbind 127.0.0.1\nrespond 200\n}" if name == "caddy" else ""
    start_front(name, request, snippets, stand_in)
    assert [get().status for _ in range(4)] == [200, 200, 200, 429]
    daemon.kill()
    assert [get().status for _ in range(4)] == [200] * 4
    forged = get(headers={"X-Edgelimit-Tier": "pro"})
    assert forged.status == 403 or forged.upstream_header("X-Edgelimit-Tier") == []


def test_a_403_of_nginxs_own_stays_a_403(start, request):
    start(FRONT)
    start_front("nginx", request)
    reply = get("/private")
    assert reply.status == 403 and b"nginx" in reply.body


def test_envoy_principals_with_no_source_do_not_share_one(start):
    start(HOOKS, '[[rule]]\nkey = ["source"]\nfixed = { limit = 1, window = "1m" }')
    codes = [
        call(ENVOY, envoy_request({"principal": name, "path": "/api/x", "method": "GET"}))[1][0]
        for name in ("a", "b", "a")
    ]
    assert codes == [OK, OK, OVER_LIMIT]


def test_a_header_that_only_nginx_accepts_does_not_make_it_fail_open(start, request):
    start(HOOKS)
    start_front("nginx", request)
    assert get(headers={"X-Odd": "\x01"}).status == 400


def test_check_refuses_a_tenant_or_tier_with_no_principal_and_charges_nothing(start):
    daemon = start(HOOKS)
    anonymous = field(1, "203.0.113.9") + field(3, "/api/x")
    for orphan in (field(6, "acme"), field(7, "pro")):
        with pytest.raises(ConnectionError, match=r"INVALID_ARGUMENT\s+details = .*principal"):
            call(CHECK, anonymous + orphan)
    assert daemon.rows("dump", "sources") == []
    assert call(CHECK, anonymous + field(5, "u1") + field(6, "acme") + field(7, "pro"))[2] == [200]


def test_grpc_may_listen_on_both_wildcards(start):
    start({"hook.grpc_listen": ["0.0.0.0:8082", "[::]:8082"]})
    assert is_listening(8082) and socket.create_connection(("::1", 8082))
