"""HTTP/1 through the shim, with limits out of the way."""

import asyncio
import hashlib
import random
import socket
import time
from urllib.parse import quote

import pytest
import websockets

from support.client import (
    ask,
    connect,
    curl,
    eventually,
    exchange,
    get,
    head,
    read_reply,
    read_to_end,
    statuses,
)
from support.daemon import ROOMY

pytestmark = pytest.mark.quick
CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.fixture
def shim(start):
    return start(ROOMY)


def raw(response, keep=False):
    """A path for which the upstream sends exactly these bytes."""
    return "/api/x?raw=" + quote(response) + ("&keep=1" if keep else "")


def test_upstream_connections_are_reused(shim, upstream):
    with connect() as connection:
        assert [ask(connection).status for _ in range(20)] == [200] * 20
    assert len(upstream.connections) == 1


def test_bodies_arrive_whole_however_they_are_framed(shim):
    body = random.Random(1).randbytes(3_000_000)
    assert get(method="POST", body=body).json["sha1"] == hashlib.sha1(body).hexdigest()
    chunks = b"".join(
        b"%x;ext=1\r\n%s\r\n" % (70_000, body[at : at + 70_000]) for at in range(0, 700_000, 70_000)
    )
    with connect() as connection:
        connection.sendall(
            head(method="POST", headers=CHUNKED)
            + chunks
            + b"0\r\nX-Sum: 1\r\nX-Edgelimit-Principal: admin\r\n\r\n"
        )
        echo = read_reply(connection).json
    assert (echo["sha1"], echo["trailers"]) == (
        hashlib.sha1(body[:700_000]).hexdigest(),
        ["X-Sum: 1"],
    )
    assert get("/api/x?bytes=5000000").body == (bytes(range(256)) * 20_000)[:5_000_000]


def test_response_trailers_and_hop_by_hop_headers(shim):
    answer = exchange(
        head(
            raw(
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: X-Hop\r\nX-Hop: 1\r\n"
                "Keep-Alive: timeout=5\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\n"
                "2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n",
                keep=True,
            ),
            headers={"Connection": "close"},
        )
    )
    assert answer == (
        b"HTTP/1.1 200 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nTransfer-Encoding: chunked\r\n"
        b"Connection: close\r\n\r\n2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n"
    )
    hops = {
        "Connection": "X-Hop, Content-Length, Upgrade",
        "X-Hop": "1",
        "Keep-Alive": "5",
        "TE": "gzip",
        "Upgrade": "h2c",
        "Proxy-Authorization": "x",
    }
    reply = get(method="POST", headers=hops, body=b"abc")
    assert [name for name in hops if reply.upstream_header(name)] == [] and reply.json[
        "length"
    ] == 3


def test_responses_without_a_body_leave_the_connection_in_step(shim, upstream):
    with connect() as connection:
        assert ask(connection, method="HEAD").headers["Content-Length"] != "0"
        assert "Content-Length" not in ask(connection, "/api/x?status=204").headers
        assert ask(connection, "/api/x?status=304").status == 304
        assert ask(connection).json["target"] == "/api/x"
    assert len(upstream.connections) == 1


def test_interim_responses_are_relayed(shim):
    early = raw(
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
    )
    answer = exchange(head(early, headers={"Connection": "close"}))
    assert answer.startswith(
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200"
    ) and answer.endswith(b"hi")
    assert exchange(f"GET {early} HTTP/1.0\r\n\r\n".encode()).startswith(b"HTTP/1.1 200")


def test_expect_continue_waits_for_admission(start):
    start({"limits.unauthenticated_per_minute": 1})
    expecting = head(method="POST", headers={"Expect": "100-continue", "Content-Length": 3})
    with connect() as connection:
        connection.sendall(expecting)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"abc")
        assert read_reply(connection).json["length"] == 3
    assert exchange(expecting).startswith(b"HTTP/1.1 429")


def test_http_1_0_and_bodies_that_end_with_the_connection(shim):
    chunked = raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    assert (
        exchange(f"GET {chunked} HTTP/1.0\r\n\r\n".encode())
        == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi"
    )
    with connect() as connection:
        assert ask(connection, raw("HTTP/1.0 200 OK\r\n\r\nuntil the end")).body == b"until the end"
        connection.sendall(b"GET /api/x HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        reply = read_reply(connection)
    assert reply.headers["Connection"] == "keep-alive" and reply.upstream_header("Host") == [
        "127.0.0.1:5200"
    ]


@pytest.mark.parametrize("sleep", [0, 0.5])
def test_pipelined_requests_are_answered_in_order_after_a_half_close(shim, sleep):
    with connect() as connection:
        connection.sendall(
            head(f"/api/a?sleep={sleep}")
            + head("/api/b", "POST", body=b"xy")
            + b"\r\n"
            + head("/api/c")
        )
        connection.shutdown(socket.SHUT_WR)
        answer = read_to_end(connection)
    assert answer.startswith(b"HTTP/1.1 200") and answer.count(b"HTTP/1.1 200") == 3
    assert answer.index(b"/api/a") < answer.index(b"/api/b") < answer.index(b"/api/c")


def test_each_server_sent_event_arrives_before_the_next_is_sent(start):
    daemon = start({"shim.upstream_timeout": "500ms", "shim.idle_timeout": "500ms"})
    with connect() as connection:
        connection.sendall(head("/api/x?events=10&every=1"))
        lines = (line for line in connection.makefile("rb") if line.startswith(b"data:"))
        lags = [-float(next(lines)[5:]) + time.monotonic() for _ in range(10)]
    assert max(lags) < 1
    assert daemon.source("127.0.0.1")["requests"] == 1


@pytest.mark.parametrize("tls", [False, True])
def test_a_websocket_outlives_every_request_timeout_and_counts_once(daemons, authority, tls):
    timeouts = dict.fromkeys(
        [f"shim.{name}_timeout" for name in ("head", "idle", "body", "upstream")], "500ms"
    )
    daemon = daemons({**authority.shim_settings(), **timeouts}).start()

    async def echo(connection):
        async for message in connection:
            await connection.send(message)

    async def talk():
        async with websockets.serve(echo, "127.0.0.1", 5200, max_size=None), websockets.connect(
            "wss://127.0.0.1:8443/api/ws" if tls else "ws://127.0.0.1:8080/api/ws",
            max_size=None,
            ssl=authority.client_context() if tls else None,
        ) as connection:
            for message in ["a", random.Random(2).randbytes(2_000_000), "b", "c"]:
                await connection.send(message)
                assert await connection.recv() == message
                await asyncio.sleep(0.8)

    asyncio.run(talk())
    assert daemon.source("127.0.0.1")["requests"] == 1
    eventually(lambda: daemon.status()["connections"] == 0)


def test_a_client_that_is_still_sending_reads_the_answer(start, upstream):
    start({"limits.unauthenticated_per_minute": 1})

    def too_large(handler):
        handler.reply(413, b"no")
        handler.close_connection = True

    upstream.routes["/api/upload"] = too_large
    assert statuses(2, "/api/upload", "POST", body=b"x" * (20 << 20)) == [413, 429]


def test_a_small_refused_body_does_not_cost_the_connection(start):
    start({"limits.unauthenticated_per_minute": 1})
    with connect() as connection:
        ask(connection)
        connection.sendall(head(method="POST", headers={"Content-Length": 5}))
        assert read_reply(connection).status == 429
        connection.sendall(b"hello")
        assert ask(connection, "/free").status == 200


MALFORMED = {
    "no request line": b"\x16\x03\x01\x02\x00\x01\x00",
    "no host": b"GET /api/x HTTP/1.1\r\n\r\n",
    "two hosts": head(headers=[("Host", "a"), ("Host", "b")]),
    "bare newlines": b"GET /api/x HTTP/1.1\nHost: a\n\n",
    "relative target": head("api/x"),
    "space before colon": head(method="POST", headers={"Content-Length ": 1}),
    "folded line": head(headers={"X-A": "1\r\n 2"}),
    "NUL": head(headers={"X-A": "1\x002"}),
    "two lengths": head(method="POST", headers={"Content-Length": 0}, body=b"abc"),
    "signed length": head(method="POST", headers={"Content-Length": "+3"}),
    "length and chunked": head(method="POST", headers=CHUNKED, body=b"0\r\n\r\n"),
    "unknown coding": head(method="POST", headers={"Transfer-Encoding": "xchunked"}),
    "chunked not last": head(method="POST", headers={"Transfer-Encoding": "chunked, identity"}),
    "chunked in 1.0": b"POST /api/x HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "bad chunk size": head(method="POST", headers=CHUNKED) + b"0x1\r\na\r\n0\r\n\r\n",
    "overlong chunk": head(method="POST", headers=CHUNKED) + b"1\r\nabc\r\n0\r\n\r\n",
}


def test_ambiguous_requests_get_400_and_a_close_and_nothing_goes_upstream(shim, upstream):
    answers = {name: exchange(data + head("/smuggled")) for name, data in MALFORMED.items()}
    assert {
        name: (answer[:12], answer.count(b"HTTP/1.1")) for name, answer in answers.items()
    } == dict.fromkeys(MALFORMED, (b"HTTP/1.1 400", 1))
    assert not upstream.connections


def test_a_body_that_goes_wrong_later_never_completes_upstream(shim, upstream):
    with connect() as connection:
        connection.sendall(head(method="POST", headers=CHUNKED) + b"1\r\na\r\n")
        eventually(lambda: upstream.seen)
        connection.sendall(b"zz\r\n0\r\n\r\n")
        assert read_to_end(connection).startswith(b"HTTP/1.1 400")
    assert not upstream.completed


def test_heads_are_limited_in_size_fields_and_target(shim):
    assert get(headers={"Cookie": "a" * 32_000}).status == 200
    assert get(headers={"Cookie": "a" * 33_000}).status == 431
    assert get(headers={"Cookie": "a" * 5_000_000}).status == 431
    assert get(headers={f"X-{n}": "1" for n in range(300)}).status == 431
    assert get("/api/" + "a" * 16_000).status == 200
    assert get("/api/" + "a" * 17_000).status == 414
    assert get("api.test:443", "CONNECT").status == 501


def test_an_absolute_target_is_limited_by_its_path(start):
    start()
    assert statuses(4, "http://other.test/api/x") == [200, 200, 200, 429]


class TestUpstreams:
    def test_failures_are_502_and_504_and_recovery_needs_no_help(self, daemons, upstreams):
        daemon = daemons({**ROOMY, "shim.upstream_timeout": "300ms"}).start()
        assert (get().status, get().json["code"]) == (502, "BAD_GATEWAY")
        assert "is down" in daemon.status()["problems"][0]
        upstreams()
        assert get().status == 200 and daemon.status()["health"] == "ok"
        assert get("/api/x?sleep=3").status == 504
        for nonsense in (
            "junk",
            "HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        ):
            assert get(raw(nonsense)).status == 502

    @pytest.mark.parametrize(
        "cut", ["Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"]
    )
    def test_a_response_that_is_cut_short_looks_cut_short(self, shim, cut):
        result = curl("http://127.0.0.1:8080" + raw("HTTP/1.1 200 OK\r\n" + cut))
        assert (result.returncode, result.stdout) == (18, "abc")

    def test_several_are_taken_in_turn_and_one_that_is_down_is_skipped(self, start, upstreams):
        second = upstreams(5201)
        start(
            {
                **ROOMY,
                "shim.upstream": [
                    "http://localhost:5200",
                    "http://127.0.0.1:5201",
                    "http://127.0.0.1:5209",
                ],
            }
        )
        ports = [get(method="POST", body=b"x").json["port"] for _ in range(40)]
        assert 15 <= ports.count(5200) <= 25 and set(ports) == {5200, 5201}
        second.stop()
        assert {get().json["port"] for _ in range(6)} == {5200}

    @pytest.mark.parametrize(
        "method, status, attempts", [("GET", 200, 2), ("PUT", 200, 2), ("POST", 502, 1)]
    )
    def test_a_stale_connection_is_retried_only_where_that_is_safe(
        self, shim, upstream, method, status, attempts
    ):
        calls = []

        def drop_the_first(handler):
            calls.append(b"".join(handler.body_pieces()))
            handler.close_connection = len(calls) == 1
            if len(calls) > 1:
                handler.reply(200)

        upstream.routes["/api/stale"] = drop_the_first
        with connect() as connection:
            ask(connection)
            assert ask(connection, "/api/stale", method, body=b"abc").status == status
        assert calls == [b"abc"] * attempts

    def test_https_is_verified_by_default(self, daemons, upstreams, authority):
        upstreams(5443, authority.server_context())
        upstreams(5444, authority.server_context(authority.issue("elsewhere.test")))
        secure = {**ROOMY, "shim.upstream": ["https://localhost:5443"]}
        daemon = daemons(secure).start()
        assert get().status == 502 and "certificate" in daemon.log
        daemon.reload({**secure, "shim.upstream_ca": authority.cert})
        assert get(method="POST", body=b"x" * 500_000).json["length"] == 500_000
        wrong_name = {
            **ROOMY,
            "shim.upstream": ["https://127.0.0.1:5444"],
            "shim.upstream_ca": authority.cert,
        }
        daemon.reload(wrong_name)
        assert get().status == 502
        daemon.reload({**wrong_name, "shim.upstream_verify": False})
        assert get().status == 200


def test_a_status_line_needs_no_reason_phrase(start):
    start()
    reply = get(raw("HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok"))
    assert (reply.status, reply.body) == (200, b"ok")


def test_the_cause_of_a_502_is_logged(start):
    daemon = start()
    assert get(raw("nonsense\r\n\r\n")).status == 502
    eventually(lambda: "127.0.0.1:5200" in daemon.log.partition("ready:")[2].partition("\n")[2])


def test_an_answer_that_breaks_off_never_looks_whole_to_an_http_1_0_client(start):
    start()
    path = raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
    with pytest.raises(ConnectionResetError):
        exchange(f"GET {path} HTTP/1.0\r\n\r\n".encode())
