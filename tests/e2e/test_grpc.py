"""gRPC through the shim, between a real client and a real server."""

import base64
import json
import os
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.client import curl, eventually, get, timed
from support.daemon import ROOMY, edgelimitctl, key_table
from support.grpcio import GRPC, SERVICE, Client, GrpcServer, in_own_process
from support.h2client import Http2
from support.process_limits import MIB
from support.rpc import parse

EMPTY_MESSAGE = bytes(5)


@pytest.fixture
def server(spawn, folder):
    return GrpcServer(spawn, folder)


@pytest.fixture
def start_for_grpc(daemons):
    usual = {**ROOMY, "daemon.workers": 1, "shim.upstream": ["h2c://127.0.0.1:50051"]}
    return lambda settings=None, tables="": daemons({**usual, **(settings or {})}, tables).start()


def open_chat(client, **options):
    """Returns the call, and a queue of what it is to send. None ends it."""
    outbox = queue.Queue()
    return client.Chat(iter(outbox.get, None), **options), outbox


def raw_call(client, method, *headers, message=EMPTY_MESSAGE):
    stream = client.queue(SERVICE + method, "POST", [*GRPC, *headers], end=False)
    client.h2.send_data(stream, message, end_stream=True)
    client.flush()
    return stream


@pytest.mark.quick
@pytest.mark.parametrize("way", ["h2c", "unix", "tls"])
def test_all_four_kinds_of_call_pass_whole(start_for_grpc, spawn, folder, authority, way):
    settings = authority.shim_settings()
    if way == "tls":
        GrpcServer(spawn, folder, tls_files=authority.localhost())
        settings |= {"shim.upstream": "https://127.0.0.1:50051", "shim.upstream_ca": authority.cert}
    elif way == "unix":
        GrpcServer(spawn, folder, f"unix:{folder}/api.sock")
        settings["shim.upstream"] = f"h2c+unix:{folder}/api.sock"
    else:
        GrpcServer(spawn, folder)
    start_for_grpc(settings)

    @in_own_process
    def _():
        client = Client("localhost:8443", authority.cert) if way == "tls" else Client()
        message = bytes(range(256)) * 8000
        call = client.outcome(message=message, early="1", **{"blob-bin": b"\0\xff"})
        assert call.result() == message and dict(call.initial_metadata())["first"] == "1"
        assert dict(call.trailing_metadata()) == {"last-bin": b"\0\xff"}
        assert list(map(len, client.Download(b"50 100000 0"))) == [100_000] * 50
        assert client.Upload(bytes(100_000) for _ in range(50)) == b"5000000"
        chat, outbox = open_chat(client)
        for word in (b"one", b"two", b"three"):
            outbox.put(word)
            assert next(chat) == word.upper()
        outbox.put(None)
        assert list(chat) == []
        for more in ({}, {"early": "1"}):
            failed = client.outcome(status="NOT_FOUND", **more)
            assert (failed.code().name, failed.details()) == ("NOT_FOUND", "as asked: 100% é")
        seen = json.loads(client.outcome("Describe", **{"x-edgelimit-principal": "me"}).result())
        assert seen["x-forwarded-for"] == "127.0.0.1" and "x-edgelimit-principal" not in seen


@pytest.mark.quick
def test_a_limit_is_resource_exhausted_with_the_wait(start_for_grpc, server):
    daemon = start_for_grpc({}, '[[rule]]\nsliding = { limit = 2, window = "10m" }')

    @in_own_process
    def _():
        client = Client()
        assert [client.code() for _ in range(3)] == ["OK", "OK", "RESOURCE_EXHAUSTED"]
        refusal = client.outcome()
        trailers = dict(refusal.trailing_metadata())
        wait = int(trailers["retry-after"])
        assert 540 < wait <= 600 and refusal.details().endswith(f"Retry in {wait} s.")
        status = parse(trailers["grpc-status-details-bin"])
        assert (status[1], status[2]) == ([8], [refusal.details().encode()])
        detail = parse(status[3][0])
        assert detail[1] == [b"type.googleapis.com/google.rpc.RetryInfo"]
        assert parse(parse(detail[2][0])[1][0]) == {1: [wait]}
        chat, _ = open_chat(client)
        assert chat.code().name == "RESOURCE_EXHAUSTED"

    client = Http2()
    answer = client.wait(raw_call(client, "Echo"))
    headers = answer["headers"]
    assert (headers[":status"], answer["body"], "trailers" in answer) == ("200", b"", False)
    assert int(headers["grpc-retry-pushback-ms"]) == 1000 * int(headers["retry-after"])
    assert base64.b64decode(headers["grpc-status-details-bin"], validate=True)
    assert not daemon.problems()


def test_our_other_answers_have_fitting_codes(start_for_grpc, upstream):
    daemon = start_for_grpc(
        {"shim.upstream": None, "daemon.access_log": "access.jsonl"},
        """
        [[upstream]]
        name = "gone"
        match = { host = "127.0.0.1", path = "/gone.Api" }
        servers = ["h2c://127.0.0.1:50051", "http://127.0.0.1:5200"]
        [[upstream]]
        name = "rest"
        match = { host = "127.0.0.1", path = "/rest.Api" }
        servers = ["http://127.0.0.1:5200"]""",
    )

    @in_own_process
    def _():
        assert Client(service="/gone.Api/").code() == "UNAVAILABLE"
        rest = Client(service="/rest.Api/").outcome()
        assert rest.code().name == "UNIMPLEMENTED" and "HTTP/1.1" in rest.details()
        assert Client().code() == Client("localhost:8080").code() == "UNIMPLEMENTED"

    def logged():
        lines = (daemon.folder / "access.jsonl").read_text().splitlines()
        return [json.loads(line)["status"] for line in lines]

    eventually(lambda: len(logged()) == 4)
    assert logged() == [502, 501, 404, 421]
    assert "h2c://" in daemon.log and not upstream.seen


def test_overload_is_unavailable_and_open_streams_hold_no_place(start_for_grpc, server):
    start_for_grpc(
        {"shim.upstream": None},
        '[[upstream]]\nname = "a"\nservers = ["h2c://127.0.0.1:50051"]\nmax_concurrency = 4',
    )

    @in_own_process
    def _():
        client = Client()
        streams = []
        for _ in range(12):
            streams.append(client.Download(b"2 1 100"))
            next(streams[-1])
        silent = [open_chat(client) for _ in range(2)]
        eventually(lambda: all(client.code() == "OK" for _ in range(5)))
        assert not any(chat.done() for chat, _ in silent)
        waiting = [client.Wait.future(b"") for _ in range(8)]
        shed = eventually(lambda: [call for call in waiting if call.done()])[0]
        assert shed.code().name == "UNAVAILABLE" and "retry-after" in dict(shed.trailing_metadata())
        assert server.said("waiting") <= 4


def test_streams_that_wait_for_their_first_message_are_no_overload(start_for_grpc, server):
    daemon = start_for_grpc()

    @in_own_process
    def _():
        client = Client()
        for _ in range(20):
            assert len(list(client.Download(b"2 1 0"))) == 2
        assert len(list(client.Download(b"1 1 2.6"))) == 1
        for _ in range(20):
            chat, outbox = open_chat(client)
            outbox.put(b"a")
            assert next(chat) == b"A"
            outbox.put(None)
        silent = [client.Download(b"1 1 0 100") for _ in range(50)]
        silent += [open_chat(client)[0] for _ in range(50)]
        time.sleep(1.5)
        (pool,) = daemon.status()["pools"]
        assert (pool["overloads"], pool["in_progress"]) == (0, 0)
        assert not any(stream.done() for stream in silent)


@pytest.mark.quick
def test_a_server_that_dies_in_mid_stream_is_unavailable(start_for_grpc, server):
    start_for_grpc()

    @in_own_process
    def _():
        stream = Client().Download(b"2 10 100")
        next(stream)
        os.kill(server.process.pid, signal.SIGKILL)
        assert stream.code().name == "UNAVAILABLE" and "upstream" in stream.details()


def test_a_deadline_loses_the_time_spent_here(start_for_grpc, server):
    start_for_grpc({}, '[[rule]]\nleaky = { rate = "1/s", burst = 9, delay = 0 }')
    client = Http2()
    first, second, late = (
        raw_call(client, method, ("grpc-timeout", timeout))
        for method, timeout in (("Describe", "100S"), ("Describe", "100S"), ("Wait", "500m"))
    )
    left = [json.loads(client.wait(each)["body"][5:])["left"] for each in (first, second)]
    assert 80 < left[1] < 99.3 and 80 < left[0] < 100.1
    assert client.wait(late)["headers"]["grpc-status"] == "4" and not server.said("waiting")


def test_timeouts_spare_quiet_streams_and_calls_with_a_deadline(start_for_grpc, server):
    daemon = start_for_grpc({"shim.body_timeout": "1s", "shim.upstream_timeout": "1s"})

    @in_own_process
    def _():
        client = Client()
        chat, outbox = open_chat(client)
        outbox.put(b"early")
        assert next(chat) == b"EARLY"
        without_deadline = client.Wait.future(b"")
        assert client.code(sleep="2") == "OK"
        assert without_deadline.code().name == "DEADLINE_EXCEEDED"
        outbox.put(b"late")
        assert next(chat) == b"LATE"

    assert daemon.source("127.0.0.1")["strikes"] == 0


def test_no_deadline_keeps_a_call_open_that_never_sends_its_message(start_for_grpc, server):
    daemon = start_for_grpc({"shim.body_timeout": "1s", "shim.upstream_timeout": "2s"})
    client = Http2()
    silent, halting = (
        client.queue(SERVICE + "Echo", "POST", [*GRPC, ("grpc-timeout", "99H")], end=False)
        for _ in range(2)
    )
    client.h2.send_data(halting, b"\0\0\0\0\2a")
    assert client.wait(halting)["reset"] and client.wait(silent)["headers"]["grpc-status"] == "4"
    assert daemon.source("127.0.0.1")["strikes"] == 1


def test_bad_binary_metadata_ends_no_other_clients_call(start_for_grpc, server):
    start_for_grpc()
    innocent, other = Http2(source="127.0.1.1"), Http2()
    stream = raw_call(innocent, "Echo", ("sleep", "1"), ("early", "1"))
    while not innocent.streams[stream]["headers"]:
        innocent.receive()
    assert other.wait(raw_call(other, "Echo", ("a-bin", "AB")))["headers"]["grpc-status"] != "0"
    assert innocent.wait(stream)["trailers"]["grpc-status"] == "0"


def test_a_hung_server_is_noticed_though_every_call_has_a_deadline(start_for_grpc, server):
    daemon = start_for_grpc()
    client = Http2()
    client.wait(raw_call(client, "Echo"))

    # The signal takes a moment to reach every thread, so the server may still answer a first call.
    def is_noticed():
        client.wait(raw_call(client, "Echo", ("grpc-timeout", "200m")))
        return "stopped responding" in daemon.problems()

    server.process.send_signal(signal.SIGSTOP)
    try:
        eventually(is_noticed)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert client.wait(raw_call(client, "Echo"))["trailers"]["grpc-status"] == "0"
    eventually(lambda: not daemon.problems())


@pytest.mark.quick
def test_a_cancellation_reaches_the_server_and_its_slot_comes_free(start_for_grpc, server):
    start_for_grpc({}, "[[rule]]\nconcurrency = 1")
    client = Http2()
    stream = raw_call(client, "Wait")
    eventually(lambda: server.said("waiting"))
    client.h2.reset_stream(stream)
    client.flush()
    eventually(lambda: server.said("cancelled"))
    eventually(lambda: "trailers" in client.wait(raw_call(client, "Echo")))


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_ending_calls_early_gets_no_more_work_done(start_for_grpc, server, ending):
    start_for_grpc({}, "[[rule]]\nconcurrency = 1")
    client = Http2()

    def leave_ten():
        for _ in range(10):
            if ending == "deadline":
                client.wait(raw_call(client, "Wait", ("grpc-timeout", "50m")))
                continue
            stream = raw_call(client, "Wait")
            time.sleep(0.05)
            client.h2.reset_stream(stream)

    client.wait(raw_call(client, "Echo"))
    _, seconds = timed(leave_ten)
    assert server.said("waiting") <= 1 + seconds


@pytest.mark.extra
@pytest.mark.parametrize("method", ["Echo", "never/answered/Echo"])
def test_a_flood_of_short_deadlines_is_an_overload(
    start_for_grpc, spawn, folder, monkeypatch, method
):
    monkeypatch.setenv("THREADS", "8")
    GrpcServer(spawn, folder)
    daemon = start_for_grpc({}, key_table("k1"))
    customer, flooder = Http2(source="127.0.1.1"), Http2()

    def serve_customer():
        customer.wait(raw_call(customer, "Echo", ("x-api-key", "k1"), ("sleep", "0.01")))

    def flood():
        end = time.monotonic() + 15
        while time.monotonic() < end:
            streams = [
                raw_call(flooder, method, ("grpc-timeout", "30m"), ("sleep", "1")) for _ in range(2)
            ]
            list(map(flooder.wait, streams))
            time.sleep(0.01)

    for _ in range(100):
        serve_customer()
    with ThreadPoolExecutor() as pool:
        flooding = pool.submit(flood)
        while not flooding.done():
            serve_customer()
            time.sleep(0.1)
    flooding.result()
    assert daemon.status()["pools"][0]["overloads"]


def test_cancellations_and_pings_of_a_busy_client_cost_it_nothing(start_for_grpc, server):
    daemon = start_for_grpc({"overload.enabled": False})
    client = Http2()
    for _ in range(5):
        streams = [raw_call(client, "Wait") for _ in range(100)]
        client.wait(raw_call(client, "Echo", ("sleep", "0.1")))
        for stream in streams:
            client.h2.reset_stream(stream)
    chat = client.queue(SERVICE + "Chat", "POST", GRPC, end=False)
    for count in range(1, 3000):
        client.h2.send_data(chat, EMPTY_MESSAGE)
        client.h2.ping(bytes(8))
        client.flush()
        while len(client.streams[chat]["body"]) < 5 * count:
            assert client.goaway is None
            client.receive()
    assert daemon.source("127.0.0.1")["strikes"] == 0


@pytest.mark.quick
@pytest.mark.parametrize(
    "statuses, counted, spared",
    [
        ("", "UNAUTHENTICATED", "NOT_FOUND"),
        ('failure_statuses = [401, "out_of_range"]', "OUT_OF_RANGE", "INVALID_ARGUMENT"),
    ],
)
def test_failure_rules_count_grpc_statuses(start_for_grpc, server, statuses, counted, spared):
    start_for_grpc(
        {}, f'[[rule]]\ncount = "failures"\nsliding = {{ limit = 3, window = "1h" }}\n{statuses}'
    )

    @in_own_process
    def _():
        client = Client()
        for _ in range(4):
            assert (client.code(), client.code(status=spared, early="1")) == ("OK", spared)
            stream = client.Download(b"2 1 100")
            next(stream)
            stream.cancel()
        assert client.code(status=counted) == client.code(status=counted, early="1") == counted

    # HTTP/1.1 is no way round.
    headers = [*GRPC, ("status", counted), ("early", "1")]
    assert get(SERVICE + "Echo", "POST", headers, body=EMPTY_MESSAGE).status == 200
    assert get(SERVICE + "Echo", "POST", headers, body=EMPTY_MESSAGE).status == 429


@pytest.mark.parametrize("status, cure", [('"OK"', "UNAUTHENTICATED"), (17, "from 1 to 16")])
def test_check_refuses_a_failure_status_that_is_none(daemons, status, cure):
    rule = '[[rule]]\ncount = "failures"\nfixed = { limit = 1, window = "1h" }\n'
    result = edgelimitctl("check", daemons({}, f"{rule}failure_statuses = [{status}]").config)
    assert result.returncode == 1 and cure in result.stderr


@pytest.mark.parametrize("early", [[], [("early", "1")]])
def test_a_short_deadline_gets_no_attempt_back(start_for_grpc, server, early):
    start_for_grpc({}, '[[rule]]\ncount = "failures"\nsliding = { limit = 1, window = "1h" }')
    client = Http2()
    assert client.wait(raw_call(client, "Echo"))["trailers"]["grpc-status"] == "0"
    client.wait(raw_call(client, "Echo", ("grpc-timeout", "500m"), ("sleep", "5"), *early))
    assert client.wait(raw_call(client, "Echo"))["headers"]["grpc-status"] == "8"


def test_curl_calls_with_prior_knowledge(start_for_grpc, server, folder):
    start_for_grpc()
    (folder / "call").write_bytes(b"\0\0\0\0\2hi")
    words = ["--http2-prior-knowledge", "-i", "--data-binary", f"@{folder}/call"]
    for name, value in GRPC:
        words += ["-H", f"{name}: {value}"]
    answer = curl(*words, f"http://127.0.0.1:8080{SERVICE}Echo").stdout
    assert answer.startswith("HTTP/2 200") and "\2hi" in answer and "grpc-status: 0" in answer


@pytest.mark.memory
@pytest.mark.parametrize("mib", [96, pytest.param(1024, marks=pytest.mark.extra)])
def test_a_slow_reader_costs_little_memory_and_stalls_nobody(start_for_grpc, server, mib):
    daemon = start_for_grpc()
    before = daemon.memory("VmHWM")

    @in_own_process
    def _():
        slow, other = Client(), Client()
        total = 0
        for message in slow.Download(b"%d %d 0" % (mib, MIB)):
            total += len(message)
            time.sleep(0.01)
            if total == 4 * MIB:
                time.sleep(1)
                assert sum(map(len, other.Download(b"8 %d 0" % MIB, 20))) == 8 * MIB
        assert total == mib * MIB

    added = daemon.memory("VmHWM") - before
    print(f"{added / MIB:.1f} MiB added")
    assert added < 16 * MIB
