"""The HTTP hook itself. test_default_policy.py runs the policy through real proxies."""

import socket

import pytest

from support.client import ask, get, timed
from support.daemon import key_table
from support.hook import ASKING, HOOKS, check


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

    def test_the_shim_and_the_hook_share_counters_and_explain_says_which_enforce_a_rule(
        self, start
    ):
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
