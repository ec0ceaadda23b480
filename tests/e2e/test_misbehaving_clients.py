"""Clients that stall, flood or hoard connections are cut off and earn a strike."""

import contextlib
import struct
import time

import pytest

from support.client import ask, connect, eventually, get, head, is_closed
from support.daemon import ROOMY, key_table
from support.h2client import Http2

IMPATIENT = dict.fromkeys([f"shim.{name}_timeout" for name in ("head", "body", "send")], "500ms")
ME = "127.0.0.1"


@pytest.fixture
def impatient_shim(start, authority):
    return start({**ROOMY, **IMPATIENT, **authority.shim_settings()})


def earns_a_strike(daemon):
    return eventually(lambda: daemon.source(ME)["strikes"]) == 1


def trickle(connection, byte):
    """Sends a byte at a time until an answer comes."""
    connection.settimeout(0.1)
    for _ in range(100):
        connection.sendall(byte)
        with contextlib.suppress(TimeoutError):
            return connection.recv(4096)


@pytest.mark.quick
@pytest.mark.parametrize(
    "opening",
    [b"GET /api/x HTTP/1.1\r\nX-A: ", head(method="POST", headers={"Content-Length": 9999})],
)
def test_a_trickled_head_or_body_is_cut_off(impatient_shim, opening):
    with connect() as connection:
        connection.sendall(opening)
        assert trickle(connection, b"a").startswith(b"HTTP/1.1 408")
    assert earns_a_strike(impatient_shim)


@pytest.mark.parametrize("port", [8080, 8443])
def test_a_silent_connection_is_closed(impatient_shim, port):
    assert is_closed(connect(port=port), 5) and earns_a_strike(impatient_shim)


def test_a_client_that_never_reads_is_cut_off(impatient_shim):
    with connect() as connection:
        connection.sendall(head("/api/x?bytes=100000000"))
        assert earns_a_strike(impatient_shim) and impatient_shim.status()["connections"] == 0


def test_slow_but_steady_clients_and_slow_upstreams_are_left_alone(start):
    daemon = start({**ROOMY, **dict.fromkeys(IMPATIENT, "1500ms")})
    with connect() as connection:
        connection.sendall(
            head(
                "/api/x?sleep=2&bytes=3000000",
                "POST",
                {"Content-Length": 20_000, "Connection": "close"},
            )
        )
        for _ in range(10):
            time.sleep(0.2)
            connection.sendall(b"x" * 2000)
        received = 0
        while piece := connection.recv(32_000):
            received += len(piece)
            time.sleep(0.03)
    assert received > 3_000_000 and daemon.source(ME)["strikes"] == 0


@pytest.mark.quick
def test_an_http2_reset_flood_ends_the_connection(impatient_shim, authority, upstream):
    client = Http2(authority)
    for _ in range(500):
        client.h2.reset_stream(client.queue())
    client.wait_for_close()
    client.socket.close()
    assert earns_a_strike(impatient_shim) and len(upstream.seen) <= 2


@pytest.mark.quick
@pytest.mark.parametrize("frames", [1, 1000])
def test_an_endless_http2_head_ends_the_connection(impatient_shim, authority, frames):
    client = Http2(authority)
    with contextlib.suppress(OSError):
        for kind in [1] + [9] * frames:
            client.socket.sendall(struct.pack("!IBI", 1 << 8 | kind, 0, 1) + b"\x90")
    assert is_closed(client.socket, 5)
    client.socket.close()
    assert earns_a_strike(impatient_shim)


def test_an_http2_stream_that_gives_no_window_is_reset(impatient_shim, authority):
    client = Http2(authority)
    client.acknowledges = False
    assert client.wait(client.queue("/api/x?bytes=10000000"))["reset"]
    assert earns_a_strike(impatient_shim)


def test_one_source_cannot_hoard_connections(start):
    daemon = start({"shim.max_connections_per_source": 5}, key_table("k1"))
    held = [connect() for _ in range(5)]
    assert [ask(connection, "/").status for connection in held] == [200] * 5
    assert is_closed(connect(), 2) and earns_a_strike(daemon)
    assert get(source="127.0.0.9").status == 200
    ask(held[0], key="k1")
    assert get().status == 200


def test_expect_does_not_stop_the_clock_on_a_body(impatient_shim):
    with connect() as connection:
        connection.sendall(
            head(method="POST", headers={"Content-Length": 9999, "Expect": "100-continue"}) + b"a"
        )
        assert is_closed(connection, 5)
    assert earns_a_strike(impatient_shim)
