"""What SIGTERM and SIGHUP do to connections that are open."""

import signal
import threading

import pytest

from support.client import ask, connect, eventually, head, is_listening, read_reply, read_to_end
from support.daemon import ROOMY
from support.websocket import open_websocket

pytestmark = pytest.mark.quick


def test_sigterm_finishes_requests_in_progress(start, upstream):
    shim = start(ROOMY)
    with connect() as busy, connect() as idle:
        ask(idle)
        busy.sendall(head("/api/x?sleep=1"))
        eventually(lambda: len(upstream.seen) == 2)
        shim.process.terminate()
        assert read_to_end(idle) == b""
        eventually(lambda: not is_listening(8080))
        reply = read_reply(busy)
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
    assert shim.process.wait(10) == 0
    shim.process = None


@pytest.mark.concurrent
def test_sighup_reloads_and_drops_no_connection(start):
    shim = start(ROOMY)

    def hang_up():
        for number in range(20):
            shim.process.send_signal(signal.SIGHUP)
            eventually(lambda: shim.log.count(": reload") > number)

    signaller = threading.Thread(target=hang_up)
    with connect() as connection:
        signaller.start()
        while signaller.is_alive():
            assert ask(connection).status == 200
    assert shim.log.count(": reload") == 20


def test_an_open_websocket_does_not_hold_up_a_stop(start, upstream):
    daemon = start({"shim.drain_timeout": "5m"})
    with open_websocket(upstream):
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(30) == 0
