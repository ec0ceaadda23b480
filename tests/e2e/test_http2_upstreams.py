"""HTTP/2 to upstreams: nginx for what a real server does, and a scripted one for the rest."""

import contextlib
import hashlib
import json
import random
import subprocess
import time

import pytest
from h2.errors import ErrorCodes

from support.client import ask, at_once, connect, curl, eventually, get, head, read_reply, timed
from support.daemon import ROOMY, key_table
from support.h2client import Http2
from support.hoarding import Customer, frame, hoard, streams_without_window
from support.process_limits import MIB
from support.websocket import open_websocket

H2C = {**ROOMY, "daemon.workers": 1, "shim.upstream": ["h2c://127.0.0.1:5300"]}


@pytest.fixture
def server(h2_upstream):
    return h2_upstream


@pytest.fixture
def start_behind_nginx(start, nginx, authority):
    """nginx stands between the shim and the echoing upstream, and tells what it was asked over."""

    def start_both(tls=False, more=""):
        cert, key = authority.localhost()
        nginx(
            f"""server {{
                listen 5300 {"ssl" if tls else ""} http2; client_max_body_size 0; {more}
                ssl_certificate {cert}; ssl_certificate_key {key};
                location / {{
                    proxy_pass http://127.0.0.1:5200; proxy_http_version 1.1;
                    proxy_set_header Upgrade $http_upgrade;
                    proxy_set_header Connection $http_connection;
                    add_header X-Version $server_protocol always;
                    add_header X-Link $connection always;
                }} }}""",
            5300,
        )
        https = {"shim.upstream": "https://127.0.0.1:5300", "shim.upstream_ca": authority.cert}
        return start({**H2C, **(https if tls else {})})

    return start_both


@contextlib.contextmanager
def hung_request(server, source):
    """A request that the upstream has and has not answered, and its client's connection."""
    before = len(server.seen("/hung"))
    with connect(source) as connection:
        connection.sendall(head("/hung"))
        yield eventually(lambda: server.seen("/hung")[before:])[0], connection


@pytest.mark.quick
@pytest.mark.parametrize("tls", [False, True], ids=["h2c", "alpn"])
def test_bodies_pass_both_ways_and_clients_share_a_link(start_behind_nginx, tls):
    start_behind_nginx(tls)
    replies = at_once(20, lambda n: get("/api/x?sleep=0.3", source=f"127.0.1.{n + 1}"))
    seen = {(each.status, each.headers["X-Version"], each.headers["X-Link"]) for each in replies}
    assert [each[:2] for each in seen] == [(200, "HTTP/2.0")]
    body = random.Random(1).randbytes(5 << 20)
    assert get(method="POST", body=body).json["sha1"] == hashlib.sha1(body).hexdigest()
    assert get("/api/x?bytes=5120000").body == bytes(range(256)) * 20_000
    assert get(method="HEAD").body == get("/api/x?status=304").body == b""
    assert get("http://api.test?a=1").json["target"] == "/?a=1"


def test_websockets_and_sign_ins_keep_to_http1_where_http2_is_offered(start_behind_nginx, upstream):
    daemon = start_behind_nginx(tls=True)
    assert get().headers["X-Version"] == "HTTP/2.0"
    with open_websocket(upstream), connect() as connection:
        first = ask(connection, headers={"Authorization": "NTLM hello"}).headers
        second = ask(connection).headers
    assert first["X-Version"] == "HTTP/1.1" and first["X-Link"] == second["X-Link"]
    assert not daemon.problems()


@pytest.mark.quick
@pytest.mark.concurrent
def test_no_request_is_lost_or_doubled_by_goaways_and_stream_limits(
    start_behind_nginx, upstream, folder
):
    start_behind_nginx(more="keepalive_requests 7; http2_max_concurrent_streams 5;")
    (folder / "body").write_bytes(bytes(3000))
    load = ["h2load", "-n400", "-c4", "-m8", "-d", folder / "body", "http://127.0.0.1:8080/api/x"]
    report = subprocess.run(load, capture_output=True, text=True).stdout
    assert "Application protocol: h2c" in report and "400 2xx" in report
    assert len(upstream.completed) == 400


def test_a_request_that_makes_nginx_close_its_link_takes_no_other_with_it(
    start_behind_nginx, hung_route, upstream
):
    start_behind_nginx()
    with connect("127.0.1.1") as innocent:
        innocent.sendall(head("/hung", "POST", body=b"x"))
        eventually(lambda: upstream.seen)
        assert get(headers={"X-Big": "~" * 20_000}).status == 502
        hung_route.set()
        assert read_reply(innocent).status == 200


@pytest.mark.quick
def test_a_request_and_its_answer_are_translated_faithfully(start, server):
    def answer(request):
        request.send("send_headers", [(":status", "103"), ("link", "</a>")])
        request.send("send_headers", [(":status", "201"), ("x-a", "1")])
        request.send("send_data", b"hi")
        request.send("send_headers", [("x-sum", "7"), ("x-edgelimit-a", "b")], end_stream=True)

    server.routes["/answer"] = answer
    start(H2C)
    client = Http2()
    stream = client.queue("/api/x?a=1", "POST", [("cookie", "a=1"), ("te", "trailers")], end=False)
    client.h2.send_data(stream, b"abc")
    client.h2.send_headers(stream, [("x-sum", "1")], end_stream=True)
    echo = json.loads(client.wait(stream)["body"])
    assert (echo["body"], echo["trailers"]) == ("abc", {"x-sum": "1"})
    sent = {":authority": "api.test", ":path": "/api/x?a=1", "cookie": "a=1", "te": "trailers"}
    assert sent.items() <= echo["headers"].items()
    reply = client.wait(client.queue("/answer"))
    assert (reply["interim"], reply["headers"], reply["body"], reply["trailers"]) == (
        [{":status": "103", "link": "</a>"}],
        {":status": "201", "x-a": "1"},
        b"hi",
        {"x-sum": "7"},
    )
    assert "HTTP/1.1 201 Created" in curl("-i", "http://127.0.0.1:8080/answer").stdout


def test_a_servers_limit_on_streams_is_never_passed(start, server):
    server.max_streams = 3
    start(H2C)
    client = Http2()
    streams = [client.queue("/hung") for _ in range(10)]
    client.flush()
    eventually(lambda: len(server.requests) == 10)
    assert max(len(link.requests) for link in server.links) == 3 and len(server.links) == 4
    for request in server.requests:
        request.reply()
    assert {client.status(each) for each in streams} == {200}


@pytest.mark.quick
@pytest.mark.parametrize(
    "fault, method, status, times",
    [
        ("refuse", "POST", 200, 2),
        ("goaway", "POST", 200, 2),
        ("close", "PUT", 200, 2),
        ("close", "POST", 502, 1),
        ("reset", "PUT", 502, 1),
        ("large head", "PUT", 502, 1),
        ("bad head", "PUT", 502, 1),
    ],
)
def test_a_request_is_sent_again_only_where_that_is_safe(start, server, fault, method, status, times):
    def fail_once(request):
        del server.routes["/once"]
        if fault == "goaway":
            request.link.socket.sendall(frame(7, 0, 0, (1).to_bytes(4) + bytes(4)))
        elif fault == "close":
            request.link.close()
        elif fault.endswith("head"):
            field = ("x-big", "a" * 40_000) if fault == "large head" else ("x a", "1")
            request.send("send_headers", [(":status", "200"), field], end_stream=True)
        else:
            refuses = fault == "refuse"
            request.send("reset_stream", ErrorCodes.REFUSED_STREAM if refuses else ErrorCodes.CANCEL)

    server.routes["/once"] = fail_once
    start(H2C)
    assert get().status == 200
    assert get("/once", method, body=b"abc").status == status
    assert [each.body for each in server.seen("/once")] == [b"abc"] * times
    assert get().status == 200


def test_a_server_that_refuses_everything_is_given_up(start, server, upstream):
    server.routes["/api/x"] = lambda request: request.send("reset_stream", ErrorCodes.REFUSED_STREAM)
    daemon = start(H2C)
    assert get().status == 502 and len(server.requests) == 4
    daemon.reload({**H2C, "shim.upstream": ["h2c://127.0.0.1:5300", "http://127.0.0.1:5200"]})
    assert [get(method="POST", body=b"abc").json["length"] for _ in range(4)] == [3] * 4


def test_h2c_to_a_server_that_speaks_only_http1_says_so(start, upstream):
    daemon = start({**H2C, "shim.upstream": "h2c://127.0.0.1:5200"})
    assert get().status == 502
    assert "HTTP/2" in eventually(daemon.problems) and "HTTP/2" in daemon.log


def test_an_answer_that_is_late_or_breaks_off_shows_it(start, server):
    def break_off(request):
        request.send("send_headers", [(":status", "200")])
        request.send("send_data", b"part")
        request.send("reset_stream", ErrorCodes.INTERNAL_ERROR)

    server.routes["/broken"] = break_off
    start({**H2C, "shim.upstream_timeout": "1s"})
    broken = curl("http://127.0.0.1:8080/broken")
    assert broken.stdout == "part" and broken.returncode != 0
    assert get("/hung").status == 504
    eventually(lambda: server.seen("/hung")[0].reset)


def test_a_reader_that_takes_nothing_stalls_no_other_stream_of_its_link(start_behind_nginx):
    start_behind_nginx()
    slow = Http2(source="127.0.1.1")
    slow.acknowledges = False
    streams = [slow.queue("/api/x?bytes=10000000") for _ in range(8)]
    slow.flush()
    while not all(slow.streams[each]["headers"] for each in streams):
        slow.receive()
    reply = get("/api/x?bytes=10000000")
    assert len(reply.body) == 10_000_000
    assert reply.headers["X-Link"] == slow.streams[streams[0]]["headers"]["x-link"]


@pytest.mark.memory
def test_answers_that_a_source_never_takes_stay_within_its_bound(start, nginx, folder, open_sockets):
    (folder / "large").write_bytes(bytes(MIB))
    nginx(f"server {{ listen 5300 http2; root {folder}; location /api {{ return 200; }} }}", 5300)
    daemon = start(H2C, key_table("k1"))
    before = daemon.memory("VmHWM")
    with Customer() as customer:
        hoard(open_sockets, streams_without_window("/large"), 60, 1)
        eventually(lambda: daemon.source("127.1.0.1")["strikes"], 30)
        time.sleep(1)
    assert set(customer.results) == {200}
    assert daemon.memory("VmHWM") - before < 256 * MIB


def test_a_body_that_the_server_leaves_unread_stalls_no_other_client(start, server):
    start(H2C)
    with connect("127.0.1.1") as uploader:
        uploader.sendall(head("/unread", "POST", body=bytes(100_000)))
        eventually(lambda: [len(each.body) for each in server.seen("/unread")] == [65_535])
        assert get(method="POST", body=b"abc").json["body"] == "abc"


def test_one_clients_resets_get_no_link_closed_on_another(start, server):
    server.max_resets = 40
    start(H2C)
    with hung_request(server, "127.0.1.1") as (request, innocent):
        for batch in [100] + [8] * 10:
            client = Http2()
            before = len(server.requests)
            for _ in range(batch):
                stream = client.queue("/hung", "POST", [("content-type", "application/grpc")], False)
                client.h2.send_data(stream, bytes(5), end_stream=True)
            client.flush()
            eventually(lambda: len(server.requests) == before + batch)
            client.socket.close()
            time.sleep(0.05)
        request.reply()
        assert read_reply(innocent).status == 200
    assert any(each.reset for each in request.link.requests.values())


@pytest.mark.quick
def test_a_request_whose_client_left_keeps_its_slot_until_the_answer(start, server):
    start(H2C, "[[rule]]\nconcurrency = 1")
    client = Http2()
    stream = client.queue("/hung")
    client.flush()
    (request,) = eventually(lambda: server.requests)
    client.h2.reset_stream(stream)
    client.flush()
    time.sleep(1.3)
    assert client.status(client.queue()) == 429 and not request.reset
    request.send("send_headers", [(":status", "204")], end_stream=True)
    eventually(lambda: get().status == 200)


def test_bandwidth_rules_pace_an_answer(start_behind_nginx):
    start_behind_nginx().reload(H2C, '[[rule]]\nbandwidth = { rate = "200KiB/s" }')
    reply, seconds = timed(lambda: get("/api/x?bytes=300000"))
    assert len(reply.body) == 300_000 and seconds > 1


@pytest.mark.quick
def test_a_preface_that_comes_in_pieces_is_told_from_http1(start):
    start(ROOMY)
    for first_bytes, answer in [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0), b"\0\0\x12\x04"),
        (head(method="PROPFIND"), b"HTTP/1.1 200"),
    ]:
        with connect() as connection:
            for piece in (first_bytes[:1], first_bytes[1:2], first_bytes[2:]):
                connection.sendall(piece)
                time.sleep(0.05)
            assert connection.recv(100).startswith(answer)
