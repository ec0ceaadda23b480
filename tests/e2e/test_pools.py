"""Pools with real servers. Which pool and server get a request is tested in the unit tests."""

import contextlib
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import busy_api
from support.client import PROXY, ask, at_once, connect, curl, eventually, get, statuses
from support.daemon import ROOMY, key_table
from support.metrics import METRICS, metric
from support.tables import pool

FIRST, SECOND = "http://127.0.0.1:5200", "http://127.0.0.1:5201"


@contextlib.contextmanager
def in_background(work):
    with ThreadPoolExecutor(1) as executor:
        yield executor.submit(work)


def ports(count):
    return {get().json["port"] for _ in range(count)}


@pytest.mark.quick
def test_each_report_names_the_pool_and_a_request_for_none_is_told_so(start, upstreams):
    upstreams(5201)
    daemon = start(
        {**METRICS, "shim.upstream": None, "daemon.access_log": "access.log"},
        pool("orders", [SECOND], "match = { host = 'api.test', path = '/v2' }")
        + pool("rest", [FIRST], "match = { host = 'api.test', path = '/api' }"),
    )
    assert [get(path).json["port"] for path in ("/v2/x", "/api/x")] == [5201, 5200]
    nowhere, stranger = get("/x"), get(headers={"Host": "other.test"})
    assert (nowhere.status, nowhere.json["code"]) == (404, "NOT_FOUND")
    assert (stranger.status, stranger.json["code"]) == (421, "MISDIRECTED_REQUEST")
    assert get("/v2/../api/x").status == 400
    explain = ("explain", "GET", "/v2/x", "--source", "192.0.2.1")
    assert "orders: calm" in daemon.ctl(*explain, "--host", "api.test")
    assert "no pool takes its host; give --host" in daemon.ctl(*explain)
    assert "rest: calm" in daemon.ctl("status") and f"{SECOND}: up" in daemon.ctl("status")
    assert metric('upstream_requests_total{pool="orders",result="answered"}') == 1
    assert metric('turned_away_total{reason="no_pool"}') == 2
    eventually(lambda: '"pool":"orders"' in (daemon.folder / "access.log").read_text())


def test_no_request_is_lost_while_reloads_add_and_remove_its_pool(start, upstreams):
    upstreams(5201)
    daemon = start(ROOMY)
    done = threading.Event()

    def keep_asking():
        seen = set()
        while not done.is_set():
            seen.add(get().json.get("port"))
        return seen

    with in_background(keep_asking) as asking:
        try:
            for number in range(20):
                tables = pool(f"p{number}", [SECOND], "match = { path = '/api' }")
                daemon.reload(ROOMY, tables if number % 3 else "")
        finally:
            done.set()
    assert asking.result() == {5200, 5201}


def test_a_unix_socket_with_a_full_backlog_is_waited_for(start, spawn, folder):
    path = folder / "api.sock"
    daemon = start({**ROOMY, "shim.upstream": [f"unix:{path}"]})
    assert get().status == 502
    eventually(lambda: "api.sock is down: No such file" in daemon.problems())
    library = Path(busy_api.__file__).parent
    spawn(
        *(sys.executable, "-m", "gunicorn", "--backlog=1", f"--bind=unix:{path}"),
        *(f"--pythonpath={library}", "busy_api:application"),
    )
    eventually(lambda: get().status == 200, 30)
    assert at_once(12, lambda _: get("/api/x?ms=10", "POST", body=b"").status) == [200] * 12
    os.chmod(path, 0o700)
    assert get().status == 502
    eventually(lambda: "let daemon.user" in daemon.problems())


def test_a_post_that_a_closing_unix_socket_did_not_take_is_sent_again(start, folder):
    path = folder / "api.sock"
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        os.chmod(path, 0o777)
        listener.listen()
        listener.settimeout(5)

        def answer_once_on_each_connection():
            for _ in range(2):
                link = stack.enter_context(listener.accept()[0])
                link.recv(4096)
                # The shim finds this out only by writing, as if a close had come just before.
                link.shutdown(socket.SHUT_RD)
                link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                time.sleep(0.3)
                link.close()

        start({**ROOMY, "shim.upstream": [f"unix:{path}"]})
        with in_background(answer_once_on_each_connection), connect() as connection:
            assert ask(connection).status == 200
            assert ask(connection, "/api/x", "POST", body=b"abc").status == 200


def test_a_busy_server_gets_no_more_until_the_others_are_as_busy(start, upstreams, hung_route):
    upstreams(5201)
    daemon = start({**ROOMY, "shim.upstream": [FIRST, SECOND]})
    with in_background(lambda: get("/hung")):
        eventually(lambda: daemon.status()["pools"][0]["servers"][0]["in_progress"] == 1)
        assert ports(6) == {5201}
        hung_route.set()
    assert ports(2) == {5200, 5201}


def test_a_server_that_keeps_failing_is_rested_and_comes_back(start, upstream, upstreams):
    upstreams(5201)
    upstream.routes["/api/x"] = lambda handler: handler.reply(503)
    daemon = start({**ROOMY, "shim.upstream": [FIRST, SECOND]})
    eventually(lambda: statuses(5) and daemon.server_states() == ["resting", "up"], 20)
    del upstream.routes["/api/x"]
    eventually(lambda: ports(2) == {5200, 5201}, 35)
    assert daemon.server_states() == ["up", "up"] and "is rested: it answered 503" in daemon.log


@pytest.mark.quick
def test_health_checks_take_a_server_out_but_never_the_last(start, upstream, upstreams):
    servers = upstream, upstreams(5201)
    daemon = start(
        {**ROOMY, **METRICS, "shim.upstream": None},
        pool("api", [FIRST, SECOND], "health = { path = '/healthz', every = '100ms' }"),
    )
    servers[0].routes["/healthz"] = lambda handler: handler.reply(500)
    eventually(lambda: daemon.server_states() == ["unhealthy", "up"])
    assert ports(4) == {5201}
    assert metric('upstream_servers{pool="api",state="unhealthy"}') == 1
    eventually(lambda: f"{FIRST} fails its health check: it answered 500" in daemon.problems())
    servers[1].routes["/healthz"] = lambda handler: time.sleep(2)
    eventually(lambda: daemon.server_states() == ["unhealthy", "unhealthy"])
    assert ports(4) == {5200, 5201}
    servers[0].routes.clear()
    eventually(lambda: daemon.server_states() == ["up", "unhealthy"])


def test_an_https_server_that_checks_its_names_gets_them(start, nginx, authority):
    cert, key = authority.issue("orders.internal")
    nginx(
        f"""server {{ listen 127.0.0.1:5443 ssl default_server; ssl_reject_handshake on; return 421; }}
        server {{ listen 127.0.0.1:5443 ssl; server_name orders.internal; ssl_certificate {cert};
                  ssl_certificate_key {key}; return 200 "$host $http_x_forwarded_host"; }}""",
        5443,
    )
    settings = {**ROOMY, "shim.upstream": None, "shim.upstream_ca": authority.cert}
    table = pool("orders", ["https://127.0.0.1:5443"], "health = { path = '/', every = '100ms' }")
    table += "server_name = 'orders.internal'\n"
    daemon = start(settings, table)
    assert get().status == 421
    eventually(lambda: daemon.server_states() == ["unhealthy"])
    daemon.reload(settings, table + "host_header = 'orders.internal'")
    assert get().body == b"orders.internal api.test"
    eventually(lambda: daemon.server_states() == ["up"])


def test_max_concurrency_holds_and_a_full_pool_delays_no_other(start, spawn, upstream):
    spawn(sys.executable, busy_api.__file__, 5201, 100, port=5201)
    start(
        {**ROOMY, "overload.max_wait": "10s"},
        pool("small", [SECOND], "match = { path = '/small' }\nmax_concurrency = 4")
        + key_table("k"),
    )
    with in_background(lambda: at_once(24, lambda _: get("/small?ms=100", key="k").status)) as work:
        assert statuses(5) == [200] * 5
    assert work.result() == [200] * 24
    assert get("/set", port=5201).json["most_at_once"] in (3, 4)


@pytest.mark.quick
def test_plain_requests_are_redirected_but_for_acme_and_tls_proxies(start_with_tls, authority):
    daemon = start_with_tls({"shim.redirect_to_https": True})
    for _ in range(5):
        reply = get("/api/x?a=%20", "POST", body=b"hello")
        assert (reply.status, reply.headers["Location"]) == (308, "https://api.test/api/x?a=%20")
    followed = curl("-L", "--cacert", authority.cert, "-d", "hello", "localhost:8080/api/x")
    assert '"length": 5' in followed.stdout
    assert get("/.well-known/acme-challenge/a-Z_9").status == 200
    assert get("/.well-known/acme-challenge/../../api/x").status == 308
    claim = {"X-Forwarded-Proto": "https"}
    assert [get(headers=claim, source=each).status for each in (PROXY, "127.0.0.1")] == [200, 308]
    daemon.ctl("deny", "add", "198.51.100.7")
    assert get(forwarded="198.51.100.7").status == 403


def test_a_renewed_certificate_is_served_once_its_key_has_come_too(start, authority, folder):
    def serial():
        with connect(port=8443, tls=authority.client_context()) as connection:
            return connection.getpeercert()["serialNumber"]

    def link(name, target):
        os.symlink(target, folder / "next")
        os.rename(folder / "next", folder / name)

    old = authority.issue("old", "DNS:localhost", seconds_left=3600)
    new = authority.issue("new", "DNS:localhost")
    link("live.pem", old[0])
    link("live.key", old[1])
    files = {"shim.tls.cert": f"{folder}/live.pem", "shim.tls.key": f"{folder}/live.key"}
    daemon = start({**authority.shim_settings(), **files})
    first = serial()
    assert "expires" in daemon.ctl("status")
    link("live.pem", new[0])
    eventually(lambda: "keeps its earlier certificates" in daemon.problems(), 20)
    assert serial() == first
    link("live.key", new[1])
    eventually(lambda: serial() != first)
    eventually(lambda: "certificate" not in daemon.ctl("status"))
