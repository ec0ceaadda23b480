"""Bodies that come without a length, for applications that read only Content-Length."""

import hashlib
import json
import time

import pytest

from support.client import connect, eventually, head, read_reply
from support.daemon import ROOMY
from support.h2client import Http2

CHUNKED = {"Transfer-Encoding": "chunked"}


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def assert_arrived_with_length(echo, body):
    headers = dict(echo["headers"])
    assert headers.get("Content-Length") == str(len(body)) and "Transfer-Encoding" not in headers
    assert echo["sha1"] == hashlib.sha1(body).hexdigest()


@pytest.mark.quick
@pytest.mark.parametrize("pieces", [[], [b"a=1"], [b"a=1", b"&b=2"], [bytes(1 << 19)] * 2])
@pytest.mark.parametrize("expects", [False, True])
def test_a_small_chunked_body_arrives_with_its_length(start, pieces, expects):
    start(ROOMY)
    with connect() as connection:
        connection.sendall(
            head(method="POST", headers={**CHUNKED, **({"Expect": "100-continue"} if expects else {})})
        )
        if expects:
            assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for piece in [*pieces, b""]:
            connection.sendall(chunk(piece))
            time.sleep(0.05)
        assert_arrived_with_length(read_reply(connection).json, b"".join(pieces))


@pytest.mark.quick
@pytest.mark.parametrize("size", [5, 300_000])
def test_so_does_one_over_http2(start, authority, size):
    start({**ROOMY, **authority.shim_settings()})
    client = Http2(authority)
    stream = client.queue(method="POST", end=False)
    for sent in range(0, size, 10_000):
        while client.h2.local_flow_control_window(stream) < 10_000:
            client.receive()
        client.h2.send_data(stream, b"x" * min(10_000, size - sent))
        client.flush()
    client.h2.end_stream(stream)
    assert_arrived_with_length(json.loads(client.wait(stream)["body"]), b"x" * size)


@pytest.mark.parametrize("first", [b"hello", bytes(2 << 20)], ids=["endless", "large"])
def test_a_large_or_endless_body_still_streams(start, upstream, first):
    start(ROOMY)
    with connect() as connection:
        connection.sendall(head(method="POST", headers=CHUNKED) + chunk(first))
        eventually(lambda: upstream.seen)
        connection.sendall(chunk(b"end") + chunk(b""))
        assert read_reply(connection).json["sha1"] == hashlib.sha1(first + b"end").hexdigest()
