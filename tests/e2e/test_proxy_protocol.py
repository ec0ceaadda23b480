"""The PROXY header with which a balancer names the client."""

import pytest

from support.client import PROXY, ask, connect, exchange, head
from support.daemon import FOURTH_REFUSED
from support.proxy_protocol import PROXY_V1, PROXY_V2

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("header", [PROXY_V1, PROXY_V2])
@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_header_names_the_client(start, authority, header, tls):
    start({**authority.shim_settings(), "shim.proxy_protocol": True})
    with connect(PROXY, port=8443 if tls else 8080) as raw:
        for byte in header:
            raw.sendall(bytes([byte]))
        connection = (
            authority.client_context().wrap_socket(raw, server_hostname="localhost") if tls else raw
        )
        replies = [ask(connection, forwarded=f"203.0.113.{n}") for n in range(4)]
    assert [reply.status for reply in replies] == FOURTH_REFUSED
    assert replies[0].upstream_header("X-Forwarded-For") == ["198.51.100.7"]


@pytest.mark.parametrize("header", [PROXY_V1, PROXY_V2])
def test_a_proxy_header_from_anyone_else_is_malformed(start, upstream, header):
    start()
    assert exchange(header + head()).startswith(b"HTTP/1.1 400")
    assert not upstream.seen
