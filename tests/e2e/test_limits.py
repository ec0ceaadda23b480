"""The limits that the manual states, just under and far over, under caps on memory and time.

Those that other files try on both sides are not repeated. pytest.ini sets the cap on time.
"""

import contextlib
import ctypes
import hmac
import http.client
import json
import os
import re
import resource
import signal
import socket
import sqlite3
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import netns
from support.client import ask, connect, eventually, get, head, is_closed, read_reply, read_to_end
from support.client import statuses
from support.daemon import BIN, ROOMY, key_table
from support.h2client import Http2
from support.wire import A6, EDGE6, GUARDED
from test_hooks import ASKING, ENVOY, HOOKS, OK, call, envoy_request, field
from test_identity import ISSUER, JWT, RSA, SECRET, encoded, jwk, principal_of, token

pytestmark = pytest.mark.memory

MIB = 1 << 20
METRICS = {"daemon.metrics": "127.0.0.1:9464"}
NEVER_PUNISH = {"limits.slow_after": 0, "kernel.block_after": 0}


@pytest.fixture
def capped(daemons, upstream):
    """Starts a daemon whose peak resident memory must stay under `mib`."""
    caps = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def start(settings=None, tables="", mib=96):
        daemon = daemons(settings, tables)
        # This stops a runaway. It leaves room for the stacks, which count whether used or not.
        stacks = 8 * ((settings or {}).get("daemon.workers", 2) + 64)
        daemon.wrapper = ["prlimit", f"--stack={8 * MIB}", f"--data={(2 * mib + stacks) * MIB}"]
        caps.append((daemon, mib))
        return daemon.start()

    yield start
    for daemon, mib in caps:
        assert not daemon.process or daemon.memory("VmHWM") < mib * MIB


def capped_ctl(*words, mib=128):
    return ["prlimit", f"--data={mib * MIB}", BIN / "edgelimitctl", *map(str, words)]


def run_ctl(*words, **cap):
    return subprocess.run(capped_ctl(*words, **cap), capture_output=True, text=True, timeout=120)


@pytest.fixture
def complaint(folder):
    """The error that `check` finds in a text, if any."""

    def check(text, **cap):
        (folder / "limit.toml").write_text(text)
        result = run_ctl("check", folder / "limit.toml", **cap)
        assert result.returncode in (0, 1), result.stderr
        return result.stderr if result.returncode else None

    return check


@pytest.fixture
def gate(upstream):
    """The upstream answers /held only once this is set."""
    event = threading.Event()
    upstream.routes["/held"] = lambda handler: event.wait(120) and handler.reply(200, b'{"id":"u"}')
    yield event
    event.set()


def metric(name):
    text = get("/metrics", port=9464).body.decode()
    return int(re.search(rf"^edgelimit_{re.escape(name)} (\d+)$", text, re.M)[1])


def ask_hook(many_headers):
    """Pipelines a check for each set of headers, and returns all the answers as bytes."""
    with connect(port=8081, timeout=120) as connection, connection.makefile("wb") as out:

        def send():
            out.writelines(head("/check", headers={**ASKING, **each}) for each in many_headers)
            out.flush()
            connection.shutdown(socket.SHUT_WR)

        sender = threading.Thread(target=send)
        sender.start()
        answers = read_to_end(connection)
        sender.join()
    return answers


class TestConfiguration:
    HUGE = 2**63 - 1
    SLOTS = ([64, 1 << 26], [0, 63, (1 << 26) + 1, HUGE], "from 64 to 67108864")
    PERMITS = ([4 * 10**9], [4 * 10**9 + 1, 2**32 + 1, HUGE], "to 4000000000")
    WINDOWS = (["31d"], ["745h", "3000d", f"{HUGE}d"], "31d|duration")
    RANGES = {
        "daemon.workers = @": ([1024], [1025, HUGE], "to 1024"),
        "clients.ipv4_prefix = @": ([8, 32], [0, 7, 33, 256 + 24], "from 8 to 32"),
        "clients.ipv6_prefix = @": ([16, 64], [0, 15, 65, 256 + 48], "from 16 to 64"),
        "limits.max_sources = @": SLOTS,
        "limits.max_principals = @": SLOTS,
        "limits.max_rule_counters = @": SLOTS,
        "limits.authenticated_per_minute = @": PERMITS,
        "limits.unauthenticated_per_minute = @": PERMITS,
        "override = [{ tier = 'a', per_minute = @ }]": PERMITS,
        "rule = [{ sliding = { limit = @, window = '1m' } }]": PERMITS,
        "rule = [{ quota = { limit = @, per = 'day' } }]": PERMITS,
        "rule = [{ concurrency = @ }]": PERMITS,
        "rule = [{ fixed = { limit = 1, window = '@' } }]": WINDOWS,
    }

    @pytest.mark.parametrize("text", RANGES, ids=lambda text: "-".join(re.findall(r"\w\w+", text)))
    def test_a_number_is_taken_to_the_end_of_its_range_and_no_further(self, complaint, text):
        inside, outside, cure = self.RANGES[text]
        for value in inside:
            assert complaint(text.replace("@", str(value))) is None
        for value in outside:
            assert re.search(f"limit.toml:1: .*({cure})", complaint(text.replace("@", str(value))))

    @pytest.mark.parametrize("kind", ["fixed", "sliding"])
    def test_the_largest_limit_and_window_are_enforced_exactly(self, capped, kind):
        capped(
            ROOMY,
            "route = [{ name = 'half', path = '/half', cost = 2000000000 }]\n"
            f"rule = [{{ {kind} = {{ limit = 4000000000, window = '31d' }} }}]",
        )
        assert statuses(3, "/half") + statuses(1, "/one") == [200, 200, 429, 429]
        assert 31 * 86400 - 150 < int(get("/one").headers["Retry-After"]) <= 31 * 86400 * 61 / 60

    def test_1024_workers_share_one_limit(self, capped):
        daemon = capped({"daemon.workers": 1024}, mib=256)
        assert statuses(5) == [200] * 3 + [429] * 2 and daemon.status()["workers"] == 1024

    TABLES = {
        "route": '[[route]]\nname = "r{0}"\npath = "/p{0}"\n',
        "rule": '[[rule]]\nmatch.path = "/p{0}"\nfixed = {{ limit = 1, window = "1m" }}\n',
        "exemption": '[[exemption]]\nprincipal = "u{0}"\nreason = "test"\n',
    }

    def test_the_last_of_10000_routes_rules_and_exemptions_applies(self, capped):
        tables = "".join(each.format(n) for each in self.TABLES.values() for n in range(10_000))
        daemon = capped(ROOMY, tables + key_table("u9999"), mib=192)
        assert statuses(2, "/p9999") + statuses(2, "/p9999", key="u9999") == [200, 429, 200, 200]
        assert daemon.json("explain", "GET", "/p9999", "--source", "::1")["route"] == "r9999"

    @pytest.mark.parametrize("table", TABLES)
    def test_more_than_10000_of_a_table_are_refused(self, complaint, table):
        for count in (10_001, 100_000):
            text = "".join(map(self.TABLES[table].format, range(count)))
            assert f"limit.toml:30001: {table}: more than 10000" in complaint(text, mib=384)

    def test_a_file_of_128_mib_is_read_to_its_end(self, complaint):
        lines = 128 * 1024 - 1
        text = ("#" * 1023 + "\n") * lines + "last = 1".ljust(1024)
        assert f"limit.toml:{lines + 1}: unknown key" in complaint(text, mib=640)

    def test_a_larger_or_endless_file_is_refused(self, folder):
        with (folder / "large.toml").open("w") as file:
            file.truncate(128 * MIB + 1)
        for path in (folder / "large.toml", "/dev/zero"):
            result = run_ctl("check", path, mib=640)
            assert result.returncode == 1 and "the limit of 128 MiB" in result.stderr


class TestHeads:
    # The status past the limit, and a request just under, just over and far over it.
    LIMITS = {
        "bytes": (431, lambda n: ("/", [("x-a", "a" * 990)] * n), 32, 34, 5000),
        "fields": (431, lambda n: ("/", [("x-a", "1")] * (n - 1)), 256, 257, 20_000),
        "target": (414, lambda n: ("/".ljust(n, "a"), []), 16 << 10, (16 << 10) + 1, 30_000),
    }

    @pytest.fixture(autouse=True)
    def python_takes_any_number_of_fields(self, monkeypatch):
        monkeypatch.setattr(http.client, "_MAXHEADERS", 1000)

    @pytest.mark.parametrize("version", [1, 2])
    @pytest.mark.parametrize("limit", LIMITS)
    def test_a_request_passes_only_within_them(self, capped, authority, upstream, limit, version):
        capped({**ROOMY, **authority.shim_settings()})
        refusal, request, *sizes = self.LIMITS[limit]

        def status(path, headers):
            if version == 1:
                return get(path, headers=headers).status
            client = Http2(authority)
            return client.status(client.queue(path, headers=headers))

        assert [status(*request(size)) for size in sizes] == [200, refusal, refusal]
        assert len(upstream.seen) == 1

    @pytest.mark.parametrize("limit", ["bytes", "fields"])
    def test_an_upstreams_answer_past_them_is_502(self, capped, upstream, limit):
        capped(ROOMY)
        _, request, under, _, far_over = self.LIMITS[limit]
        for size, status in [(under, 200), (far_over, 502)]:
            fields = "".join(f"{name}: {value}\r\n" for name, value in request(size)[1])
            answer = f"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{fields}\r\n".encode()
            upstream.routes["/big"] = lambda handler: handler.wfile.write(answer)
            assert get("/big").status == status

    def test_a_path_may_have_128_readings(self, capped, upstream):
        daemon = capped(ROOMY)
        under = "/x//a;b/./%41/c\\d/e%2ff/h%3bi/g./z"
        assert len(daemon.json("explain", "GET", under, "--source", "::1")["paths"]) == 128
        over = "//a/b;c\\d//../%2e%2e/e%2f..%5cf%3bg/%20h./%c4%b1/./%2541"
        assert [get(path).status for path in (under, over, over * 250)] == [200, 400, 400]
        assert len(upstream.seen) == 1


class TestHttp2:
    @pytest.fixture
    def client(self, capped, authority):
        capped({**ROOMY, **authority.shim_settings()})
        return Http2(authority)

    def test_128_streams_are_served_at_once_and_the_rest_refused(self, client, gate, upstream):
        streams = [client.queue("/held") for _ in range(1000)]
        assert {client.wait(each)["reset"] for each in streams[128:]} == {7}
        eventually(lambda: len(upstream.seen) == 128, 30)
        gate.set()
        assert {client.status(each) for each in streams[:128]} == {200}

    @pytest.mark.parametrize("resets, status", [(175, 200), (2000, 0)])
    def test_a_connection_outlives_fewer_than_about_200_resets(self, client, gate, resets, status):
        for _ in range(resets):
            client.h2.reset_stream(client.queue("/held"))
        assert client.status(client.queue()) == status

    @pytest.mark.parametrize("frames, status", [(8, 200), (9, 0), (100_000, 0)])
    def test_a_head_may_have_8_continuation_frames(self, client, frames, status):
        def frame(kind, flags, payload=b""):
            return struct.pack("!IBI", len(payload) << 8 | kind, flags, 1) + payload

        stream = client.queue()
        fields = client.h2.data_to_send()[9:]
        with contextlib.suppress(OSError):
            client.socket.sendall(frame(1, 1) + frame(9, 0) * (frames - 1) + frame(9, 4, fields))
        assert client.status(stream) == status


class TestShim:
    def test_a_known_source_may_hold_16_times_the_connections(self, capped):
        capped({**ROOMY, "shim.max_connections_per_source": 3}, key_table("k1"))
        get(key="k1")
        held = [connect() for _ in range(48)]
        assert {ask(connection).status for connection in held} == {200}
        assert all(is_closed(connection, 10) for connection in [connect() for _ in range(500)])

    @pytest.mark.parametrize("size, status", [(63 << 10, 200), (65 << 10, 502), (128 * MIB, 502)])
    def test_only_a_request_under_64_kib_is_sent_again(self, capped, upstream, size, status):
        capped(ROOMY)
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

    def test_max_delayed_requests_wait_and_all_further_ones_get_503(self, capped):
        capped(
            {**ROOMY, **METRICS, "limits.max_delayed": 50},
            '[[rule]]\nleaky = { rate = "1/h", burst = 700 }',
        )
        get()
        waiting = [connect() for _ in range(50)]
        for connection in waiting:
            connection.sendall(head())
        eventually(lambda: metric('waiting_requests{why="delayed"}') == 50)
        assert set(statuses(500)) == {503}

    def test_a_connection_may_rest_for_idle_timeout(self, capped):
        capped({**ROOMY, "shim.idle_timeout": "2s"})
        with connect() as connection:
            ask(connection)
            assert not is_closed(connection, 1)
            assert is_closed(connection, 30)

    def test_an_answer_may_pause_for_stream_timeout(self, capped):
        capped({**ROOMY, "shim.stream_timeout": "2s"})
        with connect(timeout=30) as stalled:
            stalled.sendall(head("/?events=2&every=100"))
            assert get("/?events=2&every=1").body.count(b"data:") == 2
            cut = read_to_end(stalled)
        assert cut.count(b"data:") == 1 and not cut.endswith(b"0\r\n\r\n")

    def test_an_upstream_has_upstream_timeout_to_begin(self, capped):
        capped({**ROOMY, "shim.upstream_timeout": "2s"})
        with connect(timeout=30) as stalled:
            stalled.sendall(head("/?sleep=100"))
            assert (get("/?sleep=1").status, read_reply(stalled).status) == (200, 504)

    def test_an_upstream_has_connect_timeout_to_accept(self, capped):
        capped({**ROOMY, "shim.connect_timeout": "3500ms"})
        netns.run("nft add table inet cut")
        netns.run("nft add chain inet cut in { type filter hook input priority 0 ; }")
        netns.run("nft add rule inet cut in tcp dport 5200 drop")
        assert get(timeout=30).status == 504
        with connect(timeout=30) as connection:
            connection.sendall(head())
            time.sleep(0.3)
            netns.run("nft delete table inet cut")
            assert read_reply(connection).status == 200

    def test_a_stop_waits_for_drain_timeout_and_no_longer(self, capped, gate, upstream):
        daemon = capped({**ROOMY, "shim.drain_timeout": "2500ms"})
        with connect() as brief, connect() as endless:
            brief.sendall(head("/held"))
            endless.sendall(head("/?sleep=100"))
            eventually(lambda: len(upstream.seen) == 2)
            daemon.process.send_signal(signal.SIGTERM)
            time.sleep(1)
            gate.set()
            assert read_reply(brief).status == 200
            assert daemon.process.wait(30) == 0
        daemon.process = None

    def test_a_stop_gives_a_websocket_2_seconds(self, capped, upstream):
        def switch(handler):
            handler.reply(101, headers=[("Connection", "Upgrade"), ("Upgrade", "websocket")])
            handler.rfile.read()

        upstream.routes["/ws"] = switch
        daemon = capped({"shim.drain_timeout": "5m"})
        with connect() as connection:
            connection.sendall(
                head("/ws", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
            )
            assert connection.recv(4096).startswith(b"HTTP/1.1 101")
            began = time.monotonic()
            daemon.process.send_signal(signal.SIGTERM)
            assert is_closed(connection, 30) and time.monotonic() - began >= 1.8
        assert daemon.process.wait(30) == 0
        daemon.process = None

    def test_an_answer_to_a_client_that_half_closed_may_pause_for_a_second(self, capped):
        capped()
        with connect() as connection:
            began = time.monotonic()
            connection.sendall(head("/?events=2&every=100"))
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            connection.shutdown(socket.SHUT_WR)
            assert is_closed(connection, 30) and time.monotonic() - began >= 0.9

    def test_an_upstream_that_was_down_is_skipped_for_2_seconds(self, capped, upstreams):
        capped({**ROOMY, "shim.upstream": ["http://127.0.0.1:5200", "http://127.0.0.1:5201"]})
        began = time.monotonic()
        assert statuses(4) == [200] * 4
        upstreams(5201)
        eventually(lambda: get().json["port"] == 5201, 30)
        assert time.monotonic() - began >= 1.9

    @pytest.mark.extra
    def test_a_refused_upload_is_thrown_away_for_30_seconds(self, capped):
        capped()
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


class TestIdentity:
    HS256 = {**JWT, "identity.jwt.secret_file": "../secret"}

    def test_a_secret_needs_32_bytes(self, capped, daemons, folder):
        for size in (1, 31):
            (folder / "secret").write_text("s" * size)
            assert "shorter than 32 bytes" in daemons(self.HS256).fail_to_start()
        (folder / "secret").write_text("s" * 32)
        capped(self.HS256)
        assert principal_of(token("s" * 32, "HS256")) == "jwt:u1"

    def test_an_rsa_key_needs_2048_bits(self, capped, folder):
        keys = {bits: rsa.generate_private_key(65537, bits) for bits in (1024, 2040)} | {2048: RSA}
        listed = [
            jwk(key, str(bits), n=encoded(key.public_key().public_numbers().n.to_bytes(bits // 8)))
            for bits, key in keys.items()
        ]
        (folder / "keys.json").write_text(json.dumps({"keys": listed}))
        capped({**JWT, "identity.jwt.jwks_file": "../keys.json"})
        found = [principal_of(token(key, kid=str(bits))) for bits, key in keys.items()]
        assert found == [None, None, "jwt:u1"]

    def test_a_token_is_forgiven_leeway_and_no_more(self, capped, folder):
        (folder / "secret").write_text(SECRET)
        capped({**self.HS256, "identity.jwt.leeway": "5m"})
        for claim, sign in [("exp", -1), ("nbf", 1)]:
            found = [
                principal_of(token(SECRET, "HS256", **{claim: time.time() + sign * seconds}))
                for seconds in (280, 320, 1e300)
            ]
            assert found == ["jwt:u1", None, None], claim

    @pytest.mark.extra
    def test_tokens_beyond_the_131072_cached_verify_and_take_no_more_memory(self, capped, folder):
        (folder / "secret").write_text(SECRET)
        daemon = capped({**self.HS256, **HOOKS, "daemon.workers": 1}, mib=160)
        claims = {"iss": ISSUER, "aud": "api", "sub": "u1", "exp": time.time() + 600}

        def bearer(number):
            parts = ({"alg": "HS256"}, {**claims, "jti": number})
            signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
            signature = hmac.digest(SECRET.encode(), signed.encode(), "sha256")
            return {"Authorization": f"Bearer {signed}.{encoded(signature)}"}

        sizes = [daemon.memory()]
        for numbers in (range(131_000), range(131_000, 400_000)):
            assert ask_hook(map(bearer, numbers)).count(b"jwt:u1") == len(numbers)
            sizes.append(daemon.memory())
        assert sizes[2] - sizes[1] < (sizes[1] - sizes[0]) / 4

    def test_256_checks_of_a_source_run_at_once_and_the_rest_wait(self, capped, gate, upstream):
        capped(
            {
                **ROOMY,
                **HOOKS,
                "identity.verify_url": "http://127.0.0.1:5200/held",
                "identity.verify_timeout": "1m",
                "identity.verify_per_minute": 10_000,
            }
        )
        callers = [connect(port=8081, timeout=60) for _ in range(1000)]
        for number, caller in enumerate(callers):
            caller.sendall(head("/check", headers=ASKING, key=f"k{number}"))
        eventually(lambda: len(upstream.seen) >= 256, 30)
        time.sleep(0.5)
        assert len(upstream.seen) == 256
        gate.set()
        assert {read_reply(each).headers["X-Edgelimit-Principal"] for each in callers} == {"app:u"}

    def test_a_wrong_credential_is_asked_about_again_only_after_5_seconds(self, capped, upstream):
        upstream.routes["/who"] = lambda handler: handler.reply(401)
        capped({**ROOMY, **HOOKS, "identity.verify_url": "http://127.0.0.1:5200/who"})
        eventually(lambda: ask_hook([{"X-API-Key": "wrong"}]) and len(upstream.seen) == 2, 30)
        assert upstream.seen[1][2] - upstream.seen[0][2] >= 4.99


def test_envoy_may_send_64_descriptors(capped):
    capped(HOOKS)
    one = envoy_request({"remote_address": "198.51.100.7", "path": "/api/x"})
    assert len(call(ENVOY, one * 64)[2]) == 64
    for count in (65, 10_000):
        with pytest.raises(ConnectionError, match="more than 64 descriptors"):
            call(ENVOY, one * count)
    assert call(ENVOY, one)[1] == [OK]


def test_millions_of_descriptors_are_refused_in_little_memory(capped):
    daemon = capped(HOOKS)
    with pytest.raises(ConnectionError, match="INVALID_ARGUMENT|RESOURCE_EXHAUSTED"):
        call(ENVOY, field(2, b"") * 2_000_000)
    peak = daemon.memory("VmHWM")
    daemon.stop()
    assert peak < 96 * MIB


@pytest.mark.parametrize("layer", ["tags", "extensions"])
def test_the_kernel_reads_through_8_layers_and_lets_no_more_hide_a_packet(capped, wire, layer):
    daemon = capped({**GUARDED, "clients.deny": [A6]})

    def to_an_unguarded_port(tags=0, extensions=0):
        kinds = [socket.IPPROTO_DSTOPTS] * extensions + [socket.IPPROTO_UDP]
        payload = b"".join(bytes([kind]) + bytes(7) for kind in kinds[1:])
        payload += struct.pack("!4H", 9, 9, 8, 0)
        addresses = b"".join(socket.inet_pton(socket.AF_INET6, each) for each in (A6, EDGE6))
        ip = struct.pack("!IHBB", 6 << 28, len(payload), kinds[0], 64) + addresses
        return b"\xff" * 6 + b"\x02" * 6 + b"\x81\0\0\x01" * tags + b"\x86\xdd" + ip + payload

    with wire.host.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        for depth in (8, 8, 8, 9, 170):
            raw.sendto(to_an_unguarded_port(**{layer: depth}), ("eth0", 0))
    eventually(lambda: daemon.status()["packets"]["dropped"] >= 2)
    assert daemon.status()["packets"]["dropped"] == 2


class TestControl:
    @pytest.mark.extra
    def test_the_lists_take_500000_networks_and_no_more(self, capped, wire, folder):
        daemon = capped(GUARDED, mib=1536)

        def add(count):
            addresses = (socket.inet_ntoa(struct.pack("!I", 10 << 24 | n)) for n in range(count))
            (folder / "list").write_text("\n".join(addresses))
            return daemon.run_ctl("deny", "add", "--file", folder / "list")

        assert "limit of 500000" in add(2_000_000).stderr and daemon.rows("deny", "list") == []
        assert add(500_000).returncode == 0
        assert "limit of 500000" in daemon.refuses("allow", "add", "192.0.2.1")
        assert [get(forwarded=f"10.7.161.{n}").status for n in (31, 32)] == [403, 200]
        assert daemon.status()["health"] == "ok"

    @pytest.mark.parametrize("changes", [100_000, 300_000])
    def test_the_history_keeps_the_last_100000_changes(self, capped, changes):
        daemon = capped()
        daemon.stop()
        with contextlib.closing(sqlite3.connect(daemon.folder / "state/state.db")) as db, db:
            db.executemany(
                "INSERT INTO changes VALUES (?, 0, 'test', 'reset', 0)", zip(range(2, changes))
            )
        daemon.start()
        assert daemon.json("set", "limits.slow_after", 7)["revision"] == changes
        assert "no change" in daemon.refuses("rollback", changes - 100_000)
        daemon.ctl("rollback", changes - 99_999)
        assert daemon.json("get", "limits.slow_after")["origin"] == "default"

    @pytest.mark.parametrize("refusals", [1024, 20_000])
    def test_a_worker_remembers_its_last_1024_events(self, capped, refusals):
        daemon = capped({**HOOKS, **NEVER_PUNISH, "daemon.workers": 1})
        ask_hook({"X-Forwarded-Uri": f"/api/{n}"} for n in range(-3, refusals))
        events = daemon.rows("events", "--recent", "--limit", 1024)
        assert {event["request"] for event in events} == {
            f"GET /api/{n}" for n in range(refusals - 1024, refusals)
        }

    def test_a_dump_cuts_names_after_48_bytes_but_counts_them_apart(self, capped):
        names = ["a" * 48, "b" * 127 + "1", "b" * 127 + "2"]
        daemon = capped(tables="".join(map(key_table, names)))
        assert [statuses(4, key=name) for name in names] == [[200, 200, 200, 429]] * 3
        whole, *cut = sorted(row["principal"] for row in daemon.rows("dump", "principals"))
        assert whole == names[0] and len(cut) == 2
        assert all(name.startswith("b" * 40) and name.count("b") <= 48 for name in cut)

    @pytest.mark.parametrize("refusals, exit_status", [(5, 0), (1000, 1)])
    def test_request_retries_five_times(self, upstream, refusals, exit_status):
        upstream.routes["/r"] = lambda handler: handler.reply(
            429 if len(upstream.seen) <= refusals else 200, b"", [("Retry-After", 0)]
        )
        result = run_ctl("request", "http://127.0.0.1:5200/r")
        assert (result.returncode, len(upstream.seen)) == (exit_status, 6)

    @pytest.mark.parametrize("wait, says", [(60, "waiting 60.0 s"), (10**30, "limit of 60 s")])
    def test_request_waits_up_to_60_seconds(self, upstream, spawn, wait, says):
        upstream.routes["/r"] = lambda handler: handler.reply(429, b"", [("Retry-After", wait)])
        command = capped_ctl("request", "-v", "http://127.0.0.1:5200/r")
        said = spawn(*command, stderr=subprocess.PIPE, text=True).stderr
        assert said.readline() == "status 429\n" and says in said.readline()


@contextlib.contextmanager
def stalled(daemon, thread_name):
    """Holds one thread of the daemon still, as a disk that hangs would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    (thread,) = (int(t.name) for t in tasks if (t / "comm").read_text().strip() == thread_name)
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("needs ptrace, to hold a thread still")
    ptrace(interrupt, thread, None, None)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


def test_the_access_log_loses_lines_only_once_its_writer_is_8_mib_behind(capped):
    daemon = capped(
        {**ROOMY, **HOOKS, **METRICS, "daemon.workers": 1, "daemon.access_log": "access.jsonl"}
    )
    log = daemon.folder / "access.jsonl"
    long_line = {"X-Forwarded-Uri": "/" + "a" * 16_000}
    with stalled(daemon, "access-log"):
        assert ask_hook([long_line] * 500).count(b" 200 OK") == 500
        assert metric("access_log_lost_total") == 0
        assert ask_hook([long_line] * 7500).count(b" 200 OK") == 7500
    eventually(lambda: log.exists() and log.stat().st_size > 500 * 16_000)
    eventually(lambda: log.read_bytes().count(b"\n") + metric("access_log_lost_total") == 8000)
    assert log.stat().st_size < 8.1 * MIB
