"""HTTP/2 through the shim, with real clients."""

import hashlib
import json
import random
import subprocess
from urllib.parse import quote

import pytest

from support.client import PROXY, curl, eventually
from support.daemon import ROOMY, key_table
from support.h2client import Http2

URL = "https://localhost:8443"


@pytest.mark.quick
def test_uploads_that_wait_for_the_upstream_leave_window_for_another(start_with_tls, authority):
    # These wait in a rule's queue, so nothing takes their bodies.
    start_with_tls(
        ROOMY, '[[rule]]\nmatch.path = "/queue"\nleaky = { rate = "1/h", burst = 99, delay = 0 }'
    )
    client = Http2(authority)
    assert client.status(client.queue("/queue")) == 200

    def send(stream, size):
        while size:
            room = min(size, client.h2.local_flow_control_window(stream), 16384)
            client.h2.send_data(stream, bytes(room)) if room else client.receive()
            client.flush()
            size -= room

    for _ in range(20):
        send(client.queue("/queue", "POST", end=False), 60_000)
    stream = client.queue(method="POST", end=False)
    send(stream, 3 << 20)
    client.h2.end_stream(stream)
    assert json.loads(client.wait(stream)["body"])["length"] == 3 << 20


def test_a_request_with_a_malformed_trailer_never_completes_upstream(
    start_with_tls, authority, upstream
):
    start_with_tls()
    client = Http2(authority)
    stream = client.queue(method="POST", end=False)
    client.h2.send_data(stream, b"abc")
    client.h2.send_headers(stream, [("x-sum", "a\x01b")], end_stream=True)
    assert client.status(stream) == 0 and not upstream.completed


def test_an_http2_post_without_a_body_says_so_upstream(start_with_tls, authority):
    start_with_tls()
    client = Http2(authority)
    assert ["Content-Length", "0"] in json.loads(client.wait(client.queue(method="POST"))["body"])[
        "headers"
    ]


def test_a_trusted_proxy_may_reset_any_number_of_streams(start_with_tls, authority):
    start_with_tls()
    client = Http2(authority, PROXY)
    for _ in range(1500):
        client.h2.reset_stream(client.queue("/open", end=False))
    assert client.status(client.queue()) == 200


@pytest.mark.quick
@pytest.mark.concurrent
def test_each_http2_stream_is_one_request(start_with_tls, upstream):
    start_with_tls({"limits.unauthenticated_per_minute": 500, "limits.slow_after": 0})
    report = subprocess.run(
        ["h2load", "-n2000", "-c8", "-m50", URL + "/api/x"], capture_output=True, text=True
    ).stdout
    assert "Application protocol: h2" in report and "500 2xx, 0 3xx, 1500 4xx, 0 5xx" in report
    assert len(upstream.seen) == 500


@pytest.mark.quick
def test_curl_uploads_and_downloads_over_http2(start_with_tls, authority, folder):
    start_with_tls({"limits.unauthenticated_per_minute": 3})
    body = random.Random(3).randbytes(20 << 20)
    (folder / "body").write_bytes(body)
    http2 = ["--http2", "--cacert", authority.cert, "-w", "\n%{http_version} %{http_code}"]
    for upload in (["--data-binary", f"@{folder}/body"], ["-T", "-"]):
        with (folder / "body").open() as stdin:
            echo, outcome = curl(*http2, *upload, URL + "/api/x", stdin=stdin).stdout.split("\n")
        assert (json.loads(echo)["sha1"], outcome) == (hashlib.sha1(body).hexdigest(), "2 200")
    curl(*http2, "-o", folder / "got", URL + "/api/x?bytes=10000000")
    assert (folder / "got").read_bytes() == (bytes(range(256)) * 40_000)[:10_000_000]
    assert curl(*http2, "--data-binary", f"@{folder}/body", URL + "/api/x").stdout.endswith("2 429")


@pytest.mark.quick
def test_http2_is_translated_faithfully(start_with_tls, authority):
    start_with_tls(ROOMY, key_table("k1"))
    client = Http2(authority)
    stream = client.queue(
        method="POST",
        headers=[("cookie", "a=1"), ("cookie", "b=2"), ("x-api-key", "k1")],
        end=False,
    )
    client.h2.send_data(stream, b"abc")
    client.h2.send_headers(stream, [("x-sum", "1")], end_stream=True)
    reply = client.wait(stream)
    echo = json.loads(reply["body"])
    assert (echo["length"], echo["trailers"], reply["headers"]["x-ratelimit-limit"]) == (
        3,
        ["x-sum: 1"],
        str(10**9),
    )
    assert {"Cookie": "a=1; b=2", "Host": "api.test"}.items() <= dict(echo["headers"]).items()

    reply = client.wait(
        client.queue(
            "/api/x?raw="
            + quote(
                "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
                "2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n"
            )
        )
    )
    assert (reply["interim"], reply["headers"], reply["body"], reply["trailers"]) == (
        [{":status": "103"}],
        {":status": "200"},
        b"hi",
        {"x-sum": "7"},
    )
    assert client.wait(client.queue(method="HEAD"))["body"] == b""
    assert client.wait(
        client.queue("/api/x?raw=" + quote("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc"))
    )["reset"]
    assert client.status(client.queue(headers=[("x-big", "a" * 40_000)])) == 431
    slow, fast = client.queue("/api/x?sleep=2"), client.queue()
    assert client.status(fast) == 200 and not client.streams[slow]["done"]


@pytest.mark.quick
@pytest.mark.parametrize(
    "options, body",
    [
        ({"headers": [("content-length", "1")]}, b"x" + b"GET /smuggled HTTP/1.1\r\n\r\n"),
        ({"headers": [("content-length", "9")]}, b"x"),
        ({"headers": [("transfer-encoding", "chunked")]}, b"0\r\n\r\n"),
        ({"headers": [("x-a", "1\r\nX-B: 2")]}, b"x"),
        ({"headers": [("x a", "1")]}, b"x"),
        ({"headers": [("host", "other.test")]}, b"x"),
        ({"path": "/api/x HTTP/1.1\r\nX-A: "}, b"x"),
        ({"path": "/api/x y"}, b"x"),
    ],
)
def test_ambiguous_http2_closes_the_connection_and_nothing_goes_upstream(
    start_with_tls, authority, upstream, options, body
):
    start_with_tls()
    client = Http2(authority)
    stream = client.queue(method="POST", end=False, **options)
    client.h2.send_data(stream, body, end_stream=True)
    client.wait_for_close()
    assert client.goaway is not None and not upstream.connections


def test_an_http2_body_that_outgrows_its_length_never_completes_upstream(
    start_with_tls, authority, upstream
):
    start_with_tls()
    client = Http2(authority)
    stream = client.queue(method="POST", headers=[("content-length", "3")], end=False)
    client.h2.send_data(stream, b"abc")
    client.flush()
    eventually(lambda: upstream.seen)
    client.h2.send_data(stream, b"more", end_stream=True)
    assert client.wait(stream)["reset"] and not upstream.completed


def test_sigterm_lets_http2_streams_finish(start_with_tls, authority, upstream):
    daemon = start_with_tls()
    with subprocess.Popen(
        ["curl", "-s", "--http2", "--cacert", authority.cert, URL + "/api/x?sleep=1"],
        stdout=subprocess.PIPE,
    ) as client:
        eventually(lambda: upstream.seen)
        daemon.process.terminate()
        assert json.load(client.stdout)["target"] == "/api/x?sleep=1"
    assert daemon.process.wait(10) == 0
    daemon.process = None
