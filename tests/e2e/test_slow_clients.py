"""Slow bodies before real servers that have eight threads. The unit tests have the finer rules."""

import contextlib
import hashlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

from support.client import connect, eventually, get, head, read_reply
from support.daemon import ROOMY, key_table
from support.grpcio import GRPC, GrpcServer
from support.h2client import Http2
from support.metrics import METRICS, metric

KEYS = key_table("customer") + key_table("free")
ONE_SOURCE = ["127.0.1.1"] * 24
CROWD = [f"127.{n}.1.1" for n in range(1, 25)]
ENDED = 'slow_transfers_ended_total{pool="default"}'


@pytest.fixture
def daemon(daemons, spawn):
    spawn(
        *(sys.executable, "-m", "gunicorn", "--threads=8", "--bind=127.0.0.1:5200"),
        *(f"--pythonpath={Path(__file__).parent / 'support'}", "--log-level=critical"),
        "threaded_api:application",
        port=5200,
    )
    started = daemons({**ROOMY, **METRICS}, KEYS).start()
    for _ in range(5):
        assert get(key="customer").status == 200
    return started


@pytest.fixture
def begin_uploads(open_sockets):
    def begin(sources, key=None, length=100, first=b"", path="/api/x"):
        connections = [open_sockets.enter_context(connect(source)) for source in sources]
        for each in connections:
            each.sendall(head(path, "POST", {"Content-Length": length}, key) + first)
        time.sleep(0.3)
        return connections

    return begin


@contextlib.contextmanager
def moving(uploads):
    """Each gets 10 KB a second."""
    done = threading.Event()

    def keep_sending():
        while not done.wait(0.1):
            for each in uploads:
                with contextlib.suppress(OSError):
                    each.send(bytes(1000))

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def customers_are_served():
    """Two ask at once. Each would give up long before any timeout freed a thread."""
    with connect(timeout=20) as first, connect(timeout=20) as second:
        for each in (first, second):
            each.sendall(head(key="customer"))
        return [read_reply(each).status for each in (first, second)] == [200, 200]


def assert_upload_arrives(body, **request):
    with connect(request.pop("source"), timeout=20) as connection:
        connection.sendall(head(method="POST", headers={"Content-Length": len(body)}, **request))
        time.sleep(0.2)
        connection.sendall(body)
        assert read_reply(connection).headers["X-Sha1"] == hashlib.sha1(body).hexdigest()


@pytest.mark.quick
@pytest.mark.parametrize(
    "sources, key", [(ONE_SOURCE, None), (CROWD, None), (CROWD, "free")], ids=["source", "crowd", "key"]
)
def test_bodies_that_never_come_stop_the_api_only_once(daemon, begin_uploads, sources, key):
    silent = begin_uploads(sources, key)
    assert customers_are_served()
    reply = read_reply(silent[0])
    assert reply.status == 503 and b"slow transfers" in reply.body
    status = daemon.status()
    assert "held up by slow uploads" in " ".join(status["problems" if key else "warnings"])
    eventually(lambda: metric(ENDED) == len(sources))

    again = begin_uploads(sources, key)
    time.sleep(1.5)
    assert customers_are_served() and metric(ENDED) == len(sources)
    again[0].sendall(bytes(100))
    assert read_reply(again[0]).status == 200
    for size in (10, 3 << 20):
        assert_upload_arrives(os.urandom(size), source=sources[0], key=key)


def test_a_large_beginning_does_not_get_round_the_gathering(daemon, begin_uploads):
    begin_uploads(ONE_SOURCE)
    assert customers_are_served()
    begin_uploads(ONE_SOURCE[:12], length=1 << 30, first=bytes((1 << 20) + 1000))
    for _ in range(10):
        assert customers_are_served()
        assert metric('slow_transfers{pool="default"}') <= 1
        time.sleep(0.2)


def test_customers_who_give_up_soon_are_a_sign_too(daemon, begin_uploads):
    def is_served_in_time():
        with contextlib.suppress(TimeoutError):
            return get(key="customer", timeout=0.6).status == 200

    begin_uploads(ONE_SOURCE)
    eventually(is_served_in_time, 20)
    assert metric(ENDED) != 0


def test_so_is_an_upload_that_the_api_does_not_take(daemon, begin_uploads):
    begin_uploads(ONE_SOURCE)
    assert_upload_arrives(bytes(30 << 20), source="127.0.0.1", key="customer")


def test_an_answer_that_begins_early_does_not_hide_an_upload(daemon, begin_uploads):
    begin_uploads(ONE_SOURCE, path="/api/early")
    assert customers_are_served()
    eventually(lambda: "from 127.0.1.1 is ended and its client restrained" in daemon.log)


def test_uploads_that_keep_moving_and_never_end_are_cut_back(daemon, begin_uploads):
    endless = begin_uploads(ONE_SOURCE, "free", length=1 << 30)
    with moving(endless):
        assert customers_are_served()
    assert 16 < metric(ENDED) < len(endless)


def test_answers_that_are_never_read_do_not_stop_the_api(daemon, open_sockets):
    def ask_for_large_answers():
        for _ in range(100):
            open_sockets.enter_context(connect("127.0.1.1")).sendall(head("/api/large?200000000"))
        time.sleep(0.5)

    for _ in range(2):
        ask_for_large_answers()
        assert customers_are_served()
    assert metric('slow_clients_restrained{pool="default"}') == 1
    assert len(get("/api/large?5000000", source="127.0.1.2").body) == 5000000


def test_slow_uploads_are_left_alone_by_a_server_that_has_threads_to_spare(
    start, begin_uploads, upstream, hung_route, open_sockets
):
    start({**ROOMY, **METRICS}, KEYS)
    uploads = begin_uploads(ONE_SOURCE + CROWD)
    open_sockets.enter_context(connect()).sendall(head("/hung"))
    for _ in range(15):
        assert customers_are_served()
        time.sleep(0.2)
    assert metric('slow_transfers{pool="default"}') == len(uploads)
    for each in uploads:
        each.sendall(bytes(100))
        assert read_reply(each).status == 200


def test_nor_are_they_blamed_when_such_a_server_has_only_slow_requests(
    start, begin_uploads, upstream, open_sockets
):
    start({**ROOMY, **METRICS}, KEYS)
    for _ in range(5):
        assert get("/poll").status == 200
    release = threading.Event()
    open_sockets.callback(release.set)
    upstream.routes["/poll"] = lambda handler: release.wait(60)
    upstream.routes["/large"] = lambda handler: handler.reply(200, bytes(30 << 20))
    uploads = begin_uploads(ONE_SOURCE, length=1 << 30)
    for _ in range(4):
        open_sockets.enter_context(connect("127.0.1.2")).sendall(head("/large"))
    with moving(uploads):
        for _ in range(3):
            open_sockets.enter_context(connect()).sendall(head("/poll", key="customer"))
        # That is three rounds of probes, and so a stall of over four seconds.
        eventually(lambda: sum(method == "OPTIONS" for method, *_ in upstream.seen) > 8, 30)
    assert metric('slow_transfers{pool="default"}') == 28 and metric(ENDED) == 0


def test_a_hung_server_costs_nobody_the_uploads_on_another(
    start, upstreams, begin_uploads, authority, open_sockets
):
    healthy = upstreams(5300, tls=authority.server_context())
    settings = {**ROOMY, **METRICS, "shim.upstream_ca": authority.cert}
    daemon = start({**settings, "shim.upstream": ["https://localhost:5300"]}, KEYS)
    uploads = begin_uploads(ONE_SOURCE[:6], length=1 << 30)
    open_sockets.enter_context(socket.create_server(("127.0.0.1", 5400)))
    daemon.reload({**settings, "shim.upstream": ["https://localhost:5300", "http://127.0.0.1:5400"]}, KEYS)
    with moving(uploads):
        # The server that has the fewest requests gets it.
        open_sockets.enter_context(connect()).sendall(head(key="customer"))
        eventually(lambda: sum(method == "OPTIONS" for method, *_ in healthy.seen) > 6, 30)
    assert metric('slow_transfers{pool="default"}') == 6 and metric(ENDED) == 0


@pytest.mark.quick
def test_grpc_calls_with_no_message_stop_the_server_only_once(daemons, spawn, folder, monkeypatch):
    monkeypatch.setenv("THREADS", "8")
    GrpcServer(spawn, folder)
    daemons({**ROOMY, **METRICS, "shim.upstream": ["h2c://127.0.0.1:50051"]}, KEYS).start()
    customer, idler = Http2(), Http2(source="127.0.1.1")
    customer.socket.settimeout(20)

    def begin(client, *headers):
        return client.queue("/shop.Api/Echo", "POST", [*GRPC, *headers], end=False)

    def finish(client, call):
        client.h2.send_data(call, b"\0\0\0\0\2hi", end_stream=True)
        return client.wait(call)["body"]

    for _ in range(2):
        empty = [begin(idler) for _ in range(24)]
        idler.flush()
        time.sleep(1.5)
        assert finish(customer, begin(customer, ("x-api-key", "customer"))).endswith(b"hi")
        assert metric(ENDED) == 24
    assert idler.wait(1)["headers"]["grpc-status"] == "14"
    assert finish(idler, empty[0]).endswith(b"hi")
