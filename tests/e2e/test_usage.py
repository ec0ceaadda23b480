"""Usage on one node: its record, its reports, plans, and costs that answers give."""

import csv
import glob
import gzip
import json
import socket
import sqlite3
import threading
import zlib

import pytest

from support import rpc
from support.client import ask, at_once, connect, eventually, get, head, statuses
from support.daemon import ROOMY, key_table
from support.tables import FIXED, route, rule
from support.usage import JSON, TOKENS, ZONE, quota, used

KEYS = key_table("ann", tenant="acme") + key_table("bob", tenant="zebra")
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n"


def figure(tokens):
    return json.dumps({"usage": {"total_tokens": tokens}}).encode()


def stored(daemon):
    with sqlite3.connect(daemon.folder / "state/usage.db", timeout=30) as database:
        return [row[0] for row in database.execute("SELECT used FROM tallies")]


@pytest.mark.quick
def test_a_spent_quota_has_its_own_code_and_outlives_a_reset_and_a_kill(start_with_rules):
    daemon = start_with_rules(KEYS, quota("plan", 3), rule("rate", 'match.path = "/r"', FIXED(1)))
    assert statuses(2, "/r", key="ann") == [200, 429]
    assert get("/r", key="ann").json["code"] == "TOO_MANY_REQUESTS"
    daemon.ctl("reset", "ann")
    assert statuses(1, "/r", key="ann") + statuses(2, key="ann") == [200, 200, 429]
    daemon.restart()
    refusal = get(key="ann")
    assert refusal.json["code"] == "QUOTA_EXCEEDED" and int(refusal.headers["Retry-After"]) > 3600
    assert used(daemon) == {"ann": 3}


def test_a_rules_own_refusal_goes_before_that_code(start_with_rules):
    start_with_rules(KEYS, quota("plan", 1, 'refusal = { code = "UPGRADE" }'))
    assert get(key="ann").status == 200 and get(key="ann").json["code"] == "UPGRADE"


def test_after_a_power_loss_the_database_gives_the_accounts_back(start_with_rules):
    daemon = start_with_rules(KEYS, quota("plan", 1))
    assert get(key="ann").status == 200
    eventually(lambda: stored(daemon) == [1])
    daemon.kill()
    (daemon.folder / "state/accounts").write_bytes(b"torn" * 1000)
    daemon.start()
    assert get(key="ann").status == 429
    daemon.stop()
    sqlite3.connect(daemon.folder / "state/usage.db").execute("PRAGMA user_version = 2")
    assert "from a newer edgelimit" in daemon.fail_to_start()


@pytest.mark.concurrent
def test_two_children_that_overlap_count_exactly(start_with_rules, upstream):
    daemon = start_with_rules(KEYS, quota("plan", 10**6, TOKENS(50)))
    finish, done = threading.Event(), threading.Event()
    upstream.routes["/slow"] = lambda handler: finish.wait(120) and handler.reply(200, figure(1000))
    upstream.routes["/fast"] = lambda handler: handler.reply(200, figure(1), [JSON])

    def work(number):
        if number == 0:
            return 1000 * (get("/slow", key="ann", timeout=120).status == 200)
        if number == 1:
            try:
                eventually(lambda: any(seen[1] == "/slow" for seen in upstream.seen))
                daemon.ctl("restart")
            finally:
                finish.set(), done.set()
            return 0
        count = 0
        while not done.wait(0.005):
            count += get("/fast", key="ann").status == 200
        return count

    total = sum(at_once(4, work))
    assert used(daemon) == {"ann": total} and total > 1000
    daemon.stop()
    (daemon.folder / "state/accounts").unlink()
    assert used(daemon.start()) == {"ann": total}


def test_failures_of_the_upstream_are_free_and_usage_counts_while_limits_are_off(
    start_with_rules, upstream
):
    daemon = start_with_rules(KEYS, quota("plan", 2))
    for key in ("ann", None):
        assert statuses(3, "/x?status=500", key=key) == [500] * 3
        assert statuses(3, "/x?raw=junk", key=key) == [502] * 3
        assert get("/x?status=404", key=key).headers["X-RateLimit-Remaining"] == (key and "1")
    daemon.ctl("set", "limits.enabled", "false")
    assert statuses(4, key="ann") == statuses(4) == [200] * 4
    daemon.ctl("unset", "limits.enabled")
    assert (get(key="ann").status, get().status) == (429, 429)
    row = daemon.json("usage")
    assert (row["used"], row["limit"], row["debt"]) == (5, 2, 3)


def test_reports_show_whole_ids_and_no_formula(start_with_rules):
    long = "tenant-" + "x" * 80
    tenants = ["z", "zebra", long + "1", long + "2", "=cmd|'/c calc'!A0", "-2+3", 'a",@b;+c']
    daemon = start_with_rules(
        *(key_table(f"k{n}", tenant=tenant) for n, tenant in enumerate(tenants)),
        quota("plan", 9, 'key = ["tenant"]'),
        rule("rate", 'key = ["tenant"]', 'fixed = { limit = 9, window = "10m" }'),
    )
    for number in range(len(tenants)):
        get(key=f"k{number}")
    assert used(daemon) == dict.fromkeys(tenants, 1) and used(daemon, "--tenant", "z") == {"z": 1}
    assert sorted(row["key"] for row in daemon.rows("dump", "rules")) == sorted(
        f"tenant={tenant}" for tenant in tenants * 2
    )
    assert [row["key"] for row in daemon.rows("dump", "rules", "--filter", "tenant=z")] == [
        "tenant=z"
    ] * 2
    lines = daemon.ctl("usage", "--csv").splitlines()
    assert {row["tenant"] for row in csv.DictReader(lines)} == {
        *tenants[:4],
        *("'=cmd|'/c calc'!A0", "'-2+3", "a\",'@b;'+c"),
    }
    assert daemon.ctl("usage").split()[:3] == ["PERIOD", "RULE", "TENANT"]
    assert "not a period" in daemon.refuses("usage", "--period", "2026-13")
    for beyond_the_clock in ("0001", "9999"):
        assert daemon.rows("usage", "--period", beyond_the_clock) == []


def test_an_adjustment_is_in_the_history_with_the_old_value(start_with_rules):
    daemon = start_with_rules(
        KEYS,
        route("csv", "/csv"),
        quota("plan", 5, 'key = ["tenant"]'),
        quota("routes", 50, 'key = ["principal", "route"]', 'match.routes = ["csv"]'),
    )
    statuses(5, "/csv", key="ann")
    daemon.ctl("usage", "adjust", "plan", "-2", "--tenant", "acme", "--reason", "outage")
    assert daemon.rows("history")[0]["action"] == "usage adjust plan tenant=acme: 5 -> 3 (outage)"
    assert statuses(3, key="ann") == [200, 200, 429]
    daemon.ctl("usage", "adjust", "plan", "4", "--tenant", "zebra")
    daemon.ctl("usage", "adjust", "routes", "+10", "--parts", "route=csv", "--principal", "ann")
    assert used(daemon) == {"acme": 5, "zebra": 4, "ann": 15}
    assert "only 4" in daemon.refuses("usage", "adjust", "plan", "-5", "--tenant", "zebra")
    assert "--tenant" in daemon.refuses("usage", "adjust", "plan", "1")
    assert "no quota rule" in daemon.refuses("usage", "adjust", "nope", "1", "--tenant", "acme")
    assert "rule's key" in daemon.refuses(
        "usage", "adjust", "routes", "1", "--parts", "route=pdf", "--principal", "ann"
    )


@pytest.mark.quick
def test_a_customer_reads_its_own_usage_even_when_it_is_spent(start_with_rules, upstream):
    start_with_rules(
        KEYS, quota("plan", 2, 'key = ["tenant"]'), **{"responses.usage_path": "/api/usage"}
    )
    assert statuses(3, key="ann") == [200, 200, 429]
    for key, tenant, count in [("ann", "acme", 2), ("bob", "zebra", 0)] * 2:
        reply = get("/api/usage?tenant=acme&principal=ann", key=key)
        (plan,) = reply.json["quotas"]
        assert (reply.json["tenant"], plan["used"], plan["remaining"]) == (tenant, count, 2 - count)
        assert reply.headers["Cache-Control"] == "no-store"
    assert get("/api/usage", headers={"X-Edgelimit-Principal": "ann"}).status == 401
    assert get("/api/usage", key="bob", headers={"Authorization": "Bearer ann"}).status == 401
    assert get("/api/usage", "DELETE", key="ann").status == 405
    assert len(upstream.seen) == 2


def test_a_plan_changes_and_the_secret_and_the_usage_stay(start_with_rules):
    daemon = start_with_rules(
        KEYS,
        '[[tier]]\nname = "pro"\n',
        quota("plan", 2, 'key = ["tenant"]', more=", tiers = { pro = 5 }"),
    )
    added = daemon.ctl("key", "add", "ann-2", "--tenant", "acme").strip()
    assert statuses(3, key=added) == [200, 200, 429]
    daemon.ctl("key", "update", "ann-2", "--tier", "pro")
    daemon.ctl("key", "update", "ann-2", "--billing-day", "17")
    daemon.ctl("key", "update", "bob", "--tenant", "other", "--per-minute", "1")
    daemon.restart()
    assert statuses(4, key=added) == [200, 200, 200, 429]
    assert statuses(2, key="bob") == [200, 429]
    assert used(daemon) == {"acme": 5, "other": 1}
    assert daemon.json("usage", "--tenant", "acme")["ends"][8:10] in ("16", "17"), ZONE
    days = {row["id"]: row["billing_day"] for row in daemon.rows("key", "list")}
    assert days == {"ann": 17, "ann-2": 17, "bob": 0}
    assert "gold" in daemon.refuses("key", "update", "bob", "--tier", "gold")
    assert "1 to 31" in daemon.refuses("key", "update", "bob", "--billing-day", "32")
    assert "no key" in daemon.refuses("key", "update", "nobody", "--tier", "pro")


def test_a_new_key_and_an_adjustment_follow_the_tenants_plan(start_with_rules):
    daemon = start_with_rules(
        KEYS,
        '[[tier]]\nname = "pro"\n',
        quota("plan", 2, 'key = ["tenant"]', more=", tiers = { pro = 50 }"),
    )
    daemon.ctl("key", "update", "ann", "--billing-day", "17")
    daemon.ctl("key", "add", "ann-2", "--tenant", "acme", "--tier", "pro")
    daemon.ctl("key", "revoke", "ann")
    daemon.ctl("usage", "adjust", "plan", "30", "--tenant", "acme")
    row = daemon.json("usage")
    assert (row["limit"], row["debt"]) == (50, 0) and row["ends"][8:10] in ("16", "17")


@pytest.mark.memory  # the preloaded library does not mix with the sanitizers either
def test_a_month_closes_in_its_zone_and_a_brief_step_of_a_year_changes_nothing(
    daemons, upstream, folder
):
    def berlin(name, limit, per):
        terms = f'limit = {limit}, per = "{per}", timezone = "Europe/Berlin"'
        return rule(name, f'match.path = "/{name}"', f"quota = {{ {terms} }}")

    daemon = daemons(ROOMY, KEYS + berlin("month", 2, "month") + berlin("hour", 3, "hour"))
    clock = folder / "clock"

    def set_clock(time):
        (folder / "next").write_text(f"@{time}")
        (folder / "next").replace(clock)

    set_clock("2026-10-31 22:10:00")
    daemon.environment = {
        "LD_PRELOAD": glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0],
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "TZ": "UTC",
    }
    daemon.start()
    daemon.ctl("deny", "add", "198.51.100.7", "--for", "7d")
    daemon.ctl("deny", "add", "198.51.100.8", "--for", "1s")
    for key in ("ann", None):
        assert statuses(3, "/month", key=key) == [200, 200, 429]

    set_clock("2027-10-31 22:10:00")
    assert [get("/hour", key=key).status for key in ("ann", None)] == [200, 200]
    # That entry's end shows that the upkeep has run under the wrong clock.
    with sqlite3.connect(daemon.folder / "state/state.db", timeout=30) as database:
        short = "SELECT * FROM state WHERE subject LIKE 'deny/198.51.100.8%'"
        eventually(lambda: not database.execute(short).fetchall(), 20)
    set_clock("2026-10-31 22:11:00")
    for key in ("ann", None):
        assert get("/month", key=key).status == 429
        assert statuses(3, "/hour", key=key) == [200, 200, 429]
        assert int(get("/hour", key=key).headers["Retry-After"]) <= 3600
    assert get(forwarded="198.51.100.7").status == 403

    set_clock("2026-10-31 23:00:30")
    assert get("/month", key="ann").status == 200
    closed = daemon.json("usage", "--period", "2026-10", "--rule", "month")
    assert (closed["used"], closed["starts"], closed["ends"]) == (
        *(2, "2026-09-30T22:00:00Z", "2026-10-31T23:00:00Z"),
    )
    assert daemon.json("usage", "--rule", "month")["period"] == "2026-11"
    daemon.kill()


@pytest.mark.quick
def test_the_cost_comes_from_a_header_a_body_or_a_compressed_body(start_with_rules, upstream):
    daemon = start_with_rules(
        KEYS,
        quota("body", 1000, TOKENS(100), 'match.path = "/body"'),
        quota(
            "head", 1000, 'cost = { from = "header:X-Cost", reserve = 9 }', 'match.path = "/head"'
        ),
    )
    large = b'{"text": "%s", %s' % (b"x" * 300_000, figure(20)[1:])
    total = 0
    for body, headers, cost in [
        (figure(7), [JSON], 7),
        (large, [("Content-Type", "Application/X-NDJSON; charset=utf-8")], 20),
        (gzip.compress(large), [JSON, ("Content-Encoding", "gzip")], 20),
        (zlib.compress(figure(3)), [JSON, ("Content-Encoding", "deflate")], 3),
        (b"damaged", [JSON, ("Content-Encoding", "gzip")], 100),
        (b"{}", [JSON], 100),
        # A model writes such text when it is told to.
        (figure(0), [("Content-Type", "text/plain; name=json")], 100),
        (figure(5000), [], 5000),
    ]:
        upstream.routes["/body"] = lambda handler: handler.reply(200, body, headers)
        assert get("/body", key="ann").body == body
        total += cost
        assert used(daemon) == {"ann": total}
    assert get("/body", key="ann").json["code"] == "QUOTA_EXCEEDED"
    assert daemon.json("usage")["debt"] == total - 1000

    for value in ("40", "junk"):
        upstream.routes["/head"] = lambda handler: handler.reply(200, b"", [("X-Cost", value)])
        get("/head", key="bob")
    assert used(daemon, "--rule", "head") == {"bob": 49}
    for asked, passed in [("zstd, gzip;q=0.5, br", "gzip;q=0.5"), ("br, deflate, *", "identity")]:
        reply = get("/body/echo", key="bob", headers={"Accept-Encoding": asked})
        assert reply.upstream_header("Accept-Encoding") == [passed]


@pytest.mark.parametrize(
    "last, leaves, cost",
    [
        (b"", False, 7),
        (b"", True, 100),
        (b"data: [DONE]\n\n", True, 7),
        (b"data: %s\n\n" % figure(900), True, 900),
    ],
)
def test_a_stream_is_not_held_back_and_pays_its_last_figure(
    start_with_rules, upstream, last, leaves, cost
):
    daemon = start_with_rules(KEYS, quota("plan", 10**6, TOKENS(100)))
    events, may_end = b"data: %s\n\n%s" % (figure(7), last), threading.Event()

    def stream(handler):
        handler.close_connection = True
        handler.wfile.write(EVENTS + b"\r\n" + events)
        may_end.wait(120)

    upstream.routes["/chat"] = stream
    with connect() as connection:
        connection.sendall(head("/chat", key="ann"))
        heard = b""
        while events not in heard:
            heard += connection.recv(4096)
        assert used(daemon) == {"ann": 100}
        if leaves:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            connection.close()
            eventually(lambda: daemon.status()["connections"] == 0)
        may_end.set()
        eventually(lambda: used(daemon) == {"ann": cost})


def test_an_application_settles_against_the_rule_that_it_names(start_with_rules):
    daemon = start_with_rules(
        quota("tokens", 1000, TOKENS(100)),
        quota("calls", 1000),
        **{"hook.grpc_listen": "127.0.0.1:8082"},
    )
    channel, request = rpc.Channel(), rpc.field(3, "/chat") + rpc.field(5, "ann")

    def settle(charge, cost):
        settlement = rpc.field(50, rpc.field(1, charge) + rpc.field(2, cost))
        return channel.status(channel.begin(request + settlement, rpc.CHECK))

    for cost in (30, 2000):
        charges = channel.reply(channel.begin(request, rpc.CHECK))[50]
        (charge,) = [each for each in charges if rpc.parse(each)[1] == [b"tokens"]]
        assert settle(charge, cost) == settle(charge, cost) == 0
    assert {row["rule"]: row["used"] for row in daemon.rows("usage")} == {
        "tokens": 2030,
        "calls": 2,
    }
    assert channel.reply(channel.begin(request, rpc.CHECK))[2] == [429]
    assert settle(rpc.field(1, "other"), 5) == 9


def test_a_client_that_was_denied_meanwhile_pays_and_pays_once(start_with_rules):
    daemon = start_with_rules(
        quota("tokens", 1000, TOKENS(100)), **{"hook.grpc_listen": "127.0.0.1:8082"}
    )
    request = rpc.field(1, "198.51.100.7") + rpc.field(3, "/chat") + rpc.field(5, "ann")
    channel = rpc.Channel()
    (charge,) = channel.reply(channel.begin(request, rpc.CHECK))[50]
    daemon.ctl("deny", "add", "198.51.100.7")
    for _ in range(2):
        channel = rpc.Channel()
        settlement = rpc.field(50, rpc.field(1, charge) + rpc.field(2, 700))
        assert channel.status(channel.begin(request + settlement, rpc.CHECK)) == 0
        assert used(daemon) == {"ann": 700}
        daemon.restart()


@pytest.mark.extra
@pytest.mark.timeout(1800)
def test_a_crowd_of_strangers_erases_no_customer(start_with_rules):
    customers = [f"k{number}" for number in range(20)]
    start_with_rules(
        *map(key_table, customers),
        quota("plan", 100, "match.authenticated = true"),
        quota("strangers", 5, "match.authenticated = false", 'key = ["source"]'),
        **{"limits.max_rule_counters": None, "limits.max_sources": None},
    )
    assert all(statuses(40, "/x", key=key) == [200] * 40 for key in customers)

    def crowd(part):
        with connect("127.0.0.2") as proxy:
            for number in range(part, 330_000, 4):
                ask(proxy, "/x", forwarded=f"2001:db8:{number >> 16:x}:{number & 0xffff:x}::1")

    at_once(4, crowd)
    assert all(statuses(61, "/x", key=key) == [200] * 60 + [429] for key in customers)


@pytest.mark.extra
@pytest.mark.timeout(1800)
def test_a_million_accounts_come_back_after_a_boot_and_are_reported(start_with_rules):
    daemon = start_with_rules(KEYS, quota("plan", 2))
    assert get(key="ann").status == 200
    daemon.stop()
    with sqlite3.connect(daemon.folder / "state/usage.db") as database:
        database.execute(
            """WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 999999)
            INSERT INTO tallies SELECT n, 1, n, printf('plan%sc%d', char(10), n), starts_ns, ends_ns,
                1, 2, 0, 0, utc_offset, period, calendar, 0, 0, 0, 0 FROM numbers, tallies"""
        )
    (daemon.folder / "state/accounts").unlink()
    daemon.start()
    assert statuses(2, key="ann") == [200, 429] and get(key="bob").status == 200
    assert daemon.ctl("usage", "--csv").count("\n") == 1 + 1_000_001
    assert daemon.status()["health"] == "ok"
