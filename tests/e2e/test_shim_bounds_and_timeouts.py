"""The shim's bounds on connections, retries and waits, and each of its timeouts."""

import signal
import socket
import time

import pytest

import netns
from support.client import (
    ask,
    connect,
    eventually,
    get,
    head,
    is_closed,
    read_reply,
    read_to_end,
    statuses,
)
from support.daemon import ROOMY, key_table
from support.metrics import METRICS, metric
from support.process_limits import MIB
from support.websocket import open_websocket

pytestmark = pytest.mark.memory


class TestShim:
    def test_a_known_source_may_hold_16_times_the_connections(self, start_capped):
        start_capped({**ROOMY, "shim.max_connections_per_source": 3}, key_table("k1"))
        get(key="k1")
        held = [connect() for _ in range(48)]
        assert {ask(connection).status for connection in held} == {200}
        assert all(is_closed(connection, 10) for connection in [connect() for _ in range(500)])

    @pytest.mark.parametrize("size, status", [(63 << 10, 200), (65 << 10, 502), (128 * MIB, 502)])
    def test_only_a_request_under_64_kib_is_sent_again(self, start_capped, upstream, size, status):
        start_capped(ROOMY)
        lengths = []

        def drop_the_first(handler):
            lengths.append(sum(map(len, handler.body_pieces())))
            handler.close_connection = len(lengths) == 1
            if len(lengths) > 1:
                handler.reply(200)

        upstream.routes["/stale"] = drop_the_first
        with connect(timeout=60) as connection:
            ask(connection)
            assert ask(connection, "/stale", "PUT", body=bytes(size)).status == status
        assert lengths == [size] * (2 if status == 200 else 1)

    def test_max_delayed_requests_wait_and_all_further_ones_get_503(self, start_capped):
        start_capped(
            {**ROOMY, **METRICS, "limits.max_delayed": 50},
            '[[rule]]\nleaky = { rate = "1/h", burst = 700 }',
        )
        get()
        waiting = [connect() for _ in range(50)]
        for connection in waiting:
            connection.sendall(head())
        eventually(lambda: metric('waiting_requests{why="delayed"}') == 50)
        assert set(statuses(500)) == {503}

    def test_a_connection_may_rest_for_idle_timeout(self, start_capped):
        start_capped({**ROOMY, "shim.idle_timeout": "2s"})
        with connect() as connection:
            ask(connection)
            assert not is_closed(connection, 1)
            assert is_closed(connection, 30)

    def test_an_answer_may_pause_for_stream_timeout(self, start_capped):
        start_capped({**ROOMY, "shim.stream_timeout": "2s"})
        with connect(timeout=30) as stalled:
            stalled.sendall(head("/?events=2&every=100"))
            assert get("/?events=2&every=1").body.count(b"data:") == 2
            cut = read_to_end(stalled)
        assert cut.count(b"data:") == 1 and not cut.endswith(b"0\r\n\r\n")

    def test_an_upstream_has_upstream_timeout_to_begin(self, start_capped):
        start_capped({**ROOMY, "shim.upstream_timeout": "2s"})
        with connect(timeout=30) as stalled:
            stalled.sendall(head("/?sleep=100"))
            assert (get("/?sleep=1").status, read_reply(stalled).status) == (200, 504)

    def test_an_upstream_has_connect_timeout_to_accept(self, start_capped):
        start_capped({**ROOMY, "shim.connect_timeout": "3500ms"})
        netns.run("nft add table inet cut")
        netns.run("nft add chain inet cut in { type filter hook input priority 0 ; }")
        netns.run("nft add rule inet cut in tcp dport 5200 drop")
        assert get(timeout=30).status == 504
        with connect(timeout=30) as connection:
            connection.sendall(head())
            time.sleep(0.3)
            netns.run("nft delete table inet cut")
            assert read_reply(connection).status == 200

    def test_a_stop_waits_for_drain_timeout_and_no_longer(self, start_capped, hung_route, upstream):
        daemon = start_capped({**ROOMY, "shim.drain_timeout": "2500ms"})
        with connect() as brief, connect() as endless:
            brief.sendall(head("/hung"))
            endless.sendall(head("/?sleep=100"))
            eventually(lambda: len(upstream.seen) == 2)
            daemon.process.send_signal(signal.SIGTERM)
            time.sleep(1)
            hung_route.set()
            assert read_reply(brief).status == 200
            assert daemon.process.wait(30) == 0
        daemon.process = None

    def test_a_stop_gives_a_websocket_2_seconds(self, start_capped, upstream):
        daemon = start_capped({"shim.drain_timeout": "5m"})
        with open_websocket(upstream) as connection:
            began = time.monotonic()
            daemon.process.send_signal(signal.SIGTERM)
            assert is_closed(connection, 30) and time.monotonic() - began >= 1.8
        assert daemon.process.wait(30) == 0
        daemon.process = None

    def test_an_answer_to_a_client_that_half_closed_may_pause_for_a_second(self, start_capped):
        start_capped()
        with connect() as connection:
            began = time.monotonic()
            connection.sendall(head("/?events=2&every=100"))
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            connection.shutdown(socket.SHUT_WR)
            assert is_closed(connection, 30) and time.monotonic() - began >= 0.9

    def test_an_upstream_that_was_down_is_skipped_for_2_seconds(self, start_capped, upstreams):
        start_capped({**ROOMY, "shim.upstream": ["http://127.0.0.1:5200", "http://127.0.0.1:5201"]})
        began = time.monotonic()
        assert statuses(4) == [200] * 4
        upstreams(5201)
        eventually(lambda: get().json["port"] == 5201, 30)
        assert time.monotonic() - began >= 1.9

    @pytest.mark.extra
    def test_a_refused_upload_is_thrown_away_for_30_seconds(self, start_capped):
        start_capped()
        statuses(3)
        with connect() as connection:
            began = time.monotonic()
            connection.sendall(head(method="POST", headers={"Content-Length": 1 << 40}))
            assert read_reply(connection).status == 429
            with pytest.raises(ConnectionError):
                while time.monotonic() - began < 100:
                    connection.sendall(bytes(MIB))
                    time.sleep(0.1)
        assert time.monotonic() - began >= 29
