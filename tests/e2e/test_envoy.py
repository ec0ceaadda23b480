"""The rate limit service, called as Envoy calls it with tools/proxies/envoy.yaml."""

import pytest

from support.client import PROXY, connect, eventually, head, timed
from support.daemon import ROOMY
from support.rpc import OK, OVER_LIMIT, Channel, envoy_request, pairs, parse

HOOK = {"shim.upstream": None, "hook.grpc_listen": "127.0.0.1:8082"}
CLIENT = {"remote_address": "198.51.100.7", "path": "/api/x"}


@pytest.mark.quick
def test_a_descriptor_with_no_hits_is_only_checked(start):
    daemon = start(HOOK)
    envoy, check = Channel(), {**CLIENT, "hits_addend": 0}
    assert [envoy.ask(check) for _ in range(5)] == [OK] * 5
    assert daemon.rows("dump", "sources") == []
    assert [envoy.ask(CLIENT) for _ in range(2)] == [OK] * 2
    # A request is charged if any of its descriptors asks for that.
    assert envoy.ask(check, {"method": "GET"}) == OK
    assert [envoy.ask(check) for _ in range(5)] == [OVER_LIMIT] * 5
    assert daemon.source("198.51.100.7")["strikes"] == 0


@pytest.mark.parametrize("proxy", ["127.0.0.1", "::1"])
def test_clients_of_a_proxy_on_envoys_own_host_are_told_apart(start, proxy):
    start({**HOOK, "clients.trusted_proxies": [proxy]})
    envoy, own_host = Channel(), "10.0.0.5"
    for client in ("198.51.100.1", "2001:db8::1"):
        chains = [f"203.0.113.{lie}, {client},{own_host}" for lie in range(4)]
        assert [
            envoy.ask({**CLIENT, "remote_address": proxy, "forwarded_for": chain})
            for chain in chains
        ] == [OK, OK, OK, OVER_LIMIT]


def test_a_client_on_loopback_that_is_not_trusted_cannot_name_its_source(start):
    start(HOOK)
    envoy, local = Channel(), {**CLIENT, "remote_address": "127.0.0.1"}
    assert [
        envoy.ask({**local, "forwarded_for": f"203.0.113.{lie},10.0.0.5"}) for lie in range(4)
    ] == [OK, OK, OK, OVER_LIMIT]


@pytest.mark.quick
def test_a_leaky_rule_delays_envoys_answer(start):
    start({**HOOK, **ROOMY}, '[[rule]]\nleaky = { rate = "1/s", burst = 2 }')
    envoy = Channel()
    codes, seconds = timed(lambda: [envoy.ask(CLIENT) for _ in range(2)])
    assert codes == [OK, OK] and seconds >= 0.99


def test_envoy_is_told_the_status_of_a_denied_source(start):
    start(HOOK).ctl("deny", "add", "198.51.100.7")
    envoy = Channel()
    reply = envoy.reply(envoy.begin(envoy_request(CLIENT)))
    (entry,) = map(parse, parse(reply[6][0])[1])
    assert (reply[1], entry[1], parse(entry[2][0])) == ([OVER_LIMIT], [b"status"], {3: [b"403"]})


@pytest.mark.parametrize(
    "timeout", [("x-envoy-expected-rq-timeout-ms", "10000"), ("grpc-timeout", "10S")]
)
def test_a_leaky_wait_beyond_envoys_timeout_is_refused_and_spends_nothing(start, timeout):
    start({**HOOK, **ROOMY}, '[[rule]]\nleaky = { rate = "1/m", burst = 5 }')
    envoy = Channel()
    assert envoy.ask(CLIENT, headers=[timeout]) == OK
    for _ in range(2):
        reply = envoy.reply(envoy.begin(envoy_request(CLIENT), headers=[timeout]))
        assert reply[1] == [OVER_LIMIT] and 45 <= int(pairs(reply[3])["retry-after"]) <= 53


def test_a_check_leaves_out_the_rules_that_only_the_shim_counts(start, upstream):
    start({"hook.grpc_listen": "127.0.0.1:8082"}, "[[rule]]\nconcurrency = 1")
    with connect(PROXY) as busy:
        busy.sendall(head("/api/x?sleep=3", forwarded="198.51.100.7"))
        eventually(lambda: upstream.seen)
        assert Channel().ask({**CLIENT, "hits_addend": 0}) == OK
