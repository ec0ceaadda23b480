"""Proxies and balancers in front of the shim and the hook, set up rightly or not."""

import pytest

import netns
from support.client import PROXY, connect, eventually, exchange, get, head, is_closed
from support.proxy_protocol import PROXY_V1, PROXY_V2
from support.wire import A, B, GUARDED

HOOK = {"hook.listen": "127.0.0.1:8081"}
ASKING = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/x"}
NAMINGS = pytest.mark.parametrize(
    "header, form",
    [
        ("X-Real-IP", "198.51.100.{}"),
        ("CF-Connecting-IP", "2001:db8:{}::1"),
        ("Forwarded", 'for=203.0.113.9, proto=https;For="198.51.100.{}:4711";by=_edge'),
    ],
)


def through_shim(headers):
    return get(headers=headers, source=PROXY)


def through_hook(headers):
    return get("/check", headers={**ASKING, **headers}, forwarded=PROXY, port=8081)


@pytest.mark.quick
@NAMINGS
@pytest.mark.parametrize("through", [through_shim, through_hook])
def test_the_address_header_names_the_client(start, header, form, through):
    daemon = start({**HOOK, "clients.address_header": header.lower()})
    assert {through({header: form.format(n)}).status for n in range(1, 41)} == {200}
    assert [through({header: form.format(1)}).status for _ in range(3)] == [200, 200, 429]
    assert daemon.status()["health"] == "ok"


def test_with_another_address_header_x_forwarded_for_counts_for_nothing(start):
    start({"clients.address_header": "Fastly-Client-IP"})
    named = {"Fastly-Client-IP": "198.51.100.7"}
    replies = [get(headers=named, forwarded=f"203.0.113.{n}") for n in range(4)]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]
    assert replies[0].upstream_header("X-Forwarded-For") == [f"198.51.100.7, {PROXY}"]
    assert get(headers=named, source="127.0.0.9").upstream_header("Fastly-Client-IP") == []


@NAMINGS
@pytest.mark.parametrize("through", [through_shim, through_hook])
def test_status_says_which_header_a_trusted_proxy_sends(start, header, form, through):
    daemon = start(HOOK)
    assert through({}).status == 200 and daemon.status()["health"] == "ok"
    through({header: form.format(7)})
    assert f'set clients.address_header = "{header}"' in daemon.problems()


def test_the_method_proxy_is_an_ordinary_request_behind_nginx(start, nginx):
    start({"shim.listen": ["127.0.0.1:8080", "127.0.0.1:8090"], "clients.trusted_proxies": ["127.0.0.1"]})
    nginx(
        "upstream edge { server 127.0.0.1:8080; server 127.0.0.1:8090; }"
        "server { listen 8000; location / { proxy_pass http://edge; } }",
        8000,
    )
    assert get("/", "PROXY", port=8000).json["method"] == "PROXY"
    assert get("/", port=8000).status == 200


@pytest.mark.quick
@pytest.mark.parametrize("header", [PROXY_V1, PROXY_V2])
@pytest.mark.parametrize("port", [8080, 8443])
@pytest.mark.parametrize(
    "peer, cure", [(PROXY, "set shim.proxy_protocol = true"), ("127.0.0.9", "clients.trusted_proxies")]
)
def test_a_proxy_header_that_is_not_expected_is_reported(start, authority, upstream, header, port, peer, cure):
    daemon = start(authority.shim_settings())
    with connect(peer, port=port) as connection:
        connection.sendall(header + head())
        assert is_closed(connection, 5)
    assert not upstream.seen and peer in daemon.problems() and cure in daemon.problems()
    eventually(lambda: cure in daemon.log)


def test_with_proxy_protocol_a_trusted_peer_must_send_the_header_and_others_must_not(start, upstream):
    daemon = start({"shim.proxy_protocol": True})
    with connect(PROXY) as connection:
        connection.sendall(head(forwarded="198.51.100.7"))
        assert is_closed(connection, 5) and not upstream.seen
    assert f"{PROXY} sends no valid PROXY header" in daemon.problems()
    assert get().status == 200
    assert exchange(PROXY_V1 + head()).startswith(b"HTTP/1.1 400")


@pytest.fixture
def balancer(wire):
    """A private address on the far side of the wire."""
    with wire.host.entered():
        netns.run("ip address add 10.0.0.7/32 dev eth0")
    netns.run("ip route add 10.0.0.7/32 dev edge0")
    return "10.0.0.7"


def forward(wire, peer, payload):
    with wire.connect(peer, timeout=3) as connection:
        connection.sendall(payload)
        return connection.recv(12)


STRICT = {**GUARDED, "kernel.block_after": 20, "limits.slow_after": 10}


@pytest.mark.parametrize(
    "payload, answer",
    [
        (lambda n: head(forwarded=f"203.0.113.{n}"), b"HTTP/1.1 429"),
        (lambda n: b"PROXY TCP4 203.0.113.%d 10.0.0.1 1 2\r\n" % n + head(), b"HTTP/1.1 400"),
    ],
)
def test_a_private_balancer_that_is_not_listed_is_limited_but_never_held_or_blocked(
    start, wire, balancer, payload, answer
):
    daemon = start(STRICT)
    assert [forward(wire, balancer, payload(n)) for n in range(60)][3:] == [answer] * 57
    assert forward(wire, balancer, head("/api/v1/health")) == b"HTTP/1.1 200"
    assert [forward(wire, balancer, head()) for _ in range(20)][-1] == b"HTTP/1.1 429"
    status = daemon.status()
    assert (status["requests"]["held"], status["blocked_sources"]) == (0, 0)
    assert balancer in daemon.problems() and "clients.trusted_proxies" in daemon.problems()
    eventually(lambda: balancer in daemon.log)


def test_a_public_peer_gains_nothing_by_naming_clients_but_is_reported(start, wire):
    daemon = start({**STRICT, "limits.slow_after": 0})
    forward(wire, B, head(forwarded="10.1.1.1"))
    for n in range(23):
        forward(wire, A, head(forwarded=f"203.0.113.{n}"))
    assert not wire.can_connect(A)
    assert A in daemon.problems() and B not in daemon.problems()
