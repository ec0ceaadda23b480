"""One source, a crowd and a free key load pools, links, quotas and trials, beside a customer."""

import contextlib
import time

import pytest

from support.client import ask, eventually, get, head
from support.daemon import ROOMY, key_table
from support.hoarding import Customer, hoard, source, streams_without_window
from support.process_limits import MIB
from support.tables import pool, route
from support.usage import quota
from support.wire import A, B, GUARDED, earn_block

pytestmark = pytest.mark.memory
KEYS = key_table("k1") + key_table("free")
H2C = "h2c://127.0.0.1:5300"
AS_EACH_KIND_OF_CLIENT = pytest.mark.parametrize(
    "sources, key", [(1, None), (200, None), (1, "free")], ids=["source", "crowd", "key"]
)


@AS_EACH_KIND_OF_CLIENT
def test_requests_that_fail_everywhere_take_no_server_from_a_customer(
    start_capped, upstreams, sources, key
):
    upstreams(5201)
    servers = [f"http://127.0.0.1:{port}" for port in (5200, 5201)]
    daemon = start_capped({**ROOMY, "shim.upstream": servers}, KEYS)
    for number in range(40):
        assert get("/api/x?status=500", key=key, source=source(number % sources)).status == 500
        time.sleep(0.05)

    def has_rested_one():
        # After a pause the servers take turns, so one answers well and the other fails alone.
        time.sleep(0.3)
        for status in (200, 500):
            get(f"/api/x?status={status}", key=key, source=source(0))
        return "resting" in daemon.server_states()

    eventually(has_rested_one)
    assert {get(key="k1").json["port"] for _ in range(4)} == {5200, 5201}
    assert daemon.server_states() == ["up", "up"]


@AS_EACH_KIND_OF_CLIENT
def test_requests_that_hang_take_neither_a_pools_last_place_nor_another_pool(
    start_capped, h2_upstream, open_sockets, sources, key
):
    small = pool(
        "small",
        [H2C],
        "match.path = ['/hung', '/quick']\n"
        "max_concurrency = 8\n"
        "health = { path = '/healthz', every = '100ms' }",
    )
    daemon = start_capped(ROOMY, small + KEYS)
    assert get("/quick", key="k1").status == 200
    with Customer() as elsewhere:
        hoard(open_sockets, head("/hung", key=key), 1000, sources)
        eventually(lambda: daemon.status()["requests"]["shed"] > 900)
        assert [get("/quick", key="k1").status for _ in range(5)] == [200] * 5
    assert set(elsewhere.results) == {200}
    assert len(h2_upstream.seen("/hung")) < 8 and daemon.server_states() == ["up", "up"]


@AS_EACH_KIND_OF_CLIENT
def test_answers_that_fill_wide_windows_use_no_more_memory_than_there_is(
    daemons, nginx, folder, open_sockets, sources, key
):
    with (folder / "large").open("wb") as large:
        large.truncate(64 * MIB)
    nginx(f"server {{ listen 5300 http2; root {folder}; location /api {{ return 200; }} }}", 5300)
    daemon = daemons({**ROOMY, "shim.upstream": [H2C], "overload.enabled": False}, KEYS)
    # A crowd may use all that the limit leaves to clients, which `start_capped` does not allow for.
    daemon.wrapper = ["prlimit", f"--stack={8 * MIB}", f"--data={400 * MIB}"]
    daemon.start()
    with Customer() as customer:
        hoard(open_sockets, head("/large", key=key), 600, sources)
        eventually(lambda: "memory is running out" in daemon.problems())
        time.sleep(1)
    assert set(customer.results) == {200} and daemon.server_states() == ["up"]
    assert daemon.memory("VmHWM") < 256 * MIB


@AS_EACH_KIND_OF_CLIENT
def test_requests_that_hang_share_links_and_leave_few_behind(start_capped, h2_upstream, sources, key):
    settings = {**ROOMY, "shim.upstream": [H2C], "overload.enabled": False}
    daemon = start_capped(settings, KEYS)
    before = daemon.descriptors()

    def has_ended(request):
        return request.reset or request.link.socket.fileno() == -1

    with Customer() as customer:
        with contextlib.ExitStack() as stack:
            hoard(stack, head("/hung", key=key), 600, sources)
            eventually(lambda: len(h2_upstream.seen("/hung")) == 600)
        eventually(lambda: all(map(has_ended, h2_upstream.seen("/hung"))))
    assert set(customer.results) == {200} and daemon.server_states() == ["up"]
    assert len(h2_upstream.links) <= 30
    eventually(lambda: daemon.descriptors() < before + 16)


@AS_EACH_KIND_OF_CLIENT
def test_no_spelling_of_a_request_opens_more_accounts(start_capped, sources, key):
    daemon = start_capped(
        ROOMY,
        route("item", "/api/items/{id}")
        + quota("all", 10**6, "key = ['route', 'method', 'host']")
        + quota("own", 10**6, "key = ['principal', 'route', 'method', 'host']")
        + KEYS,
    )
    for number in range(200):
        path = f"/api/items/{number}" if number % 2 else f"/api/{number}"
        method = "X" + chr(ord("A") + number % 26)
        reply = get(path, method, {"Host": f"h{number}"}, key, source=source(number % sources))
        assert reply.status == 200
    assert [row["used"] for row in daemon.rows("usage")] == [100] * (4 if key else 2)


@pytest.mark.parametrize("path, rules", [("/usage", 64), ("/api/x", 200)])
def test_what_a_request_holds_for_its_quotas_is_counted(start_capped, open_sockets, path, rules):
    quotas = "".join(quota(f"q{n}", 1, "key = ['principal']") for n in range(rules))
    settings = {**ROOMY, "responses.usage_path": "/usage", "limits.slow_after": 0}
    daemon = start_capped({**settings, "kernel.block_after": 0}, quotas + KEYS, mib=160)
    assert get(key="free").status == 200
    before = daemon.memory()

    def counted():
        return {each["name"]: each["used"] for each in daemon.status()["resources"]}["memory"]

    with Customer(path="/usage") as customer:
        hoard(open_sockets, streams_without_window(path, key="free"), 10, 1)
        eventually(lambda: sum(daemon.status()["requests"].values()) > 10 * 128)
        eventually(lambda: daemon.memory() - before < 1.3 * counted(), 5)
    assert set(customer.results) == {200}


def test_the_usage_answer_lists_only_so_many_rules(start):
    limit = 'key = ["principal"]\nfixed = { limit = 9, window = "1m" }\n'
    rules = "".join(f'[[rule]]\nmatch.path = "/r{n}"\n{limit}' for n in range(200))
    start({"responses.usage_path": "/usage"}, rules + KEYS)
    assert len(get("/usage", key="free").json["rate_limits"]) == 64


def test_a_blocked_source_that_repeats_its_syns_gets_only_its_trials(start_capped, wire):
    daemon = start_capped({**GUARDED, "kernel.block_after": 5}, KEYS)
    earn_block(wire, A)

    def trials_after_more_syns():
        wire.send_syns(A, 200)
        return daemon.status()["packets"]["by_reason"]["trial"]

    began = time.monotonic()
    eventually(lambda: trials_after_more_syns() > 20)
    with wire.connect(B) as connection:
        assert ask(connection, key="k1").status == 200
    assert trials_after_more_syns() <= 17 * ((time.monotonic() - began) // 2 + 2)
