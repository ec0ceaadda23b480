"""Fleet rules that count by a value which clients choose, or meet a crowd."""

import subprocess

import pytest

from support.client import eventually
from support.daemon import key_table
from support.tables import rule
from test_fleet import HUB, KINDS, Fleet, redis, through


@pytest.fixture
def fleet(daemons, spawn, nginx, folder):
    return Fleet(daemons, spawn, nginx, folder)


@pytest.mark.parametrize("kind", ["sliding", "leaky"])
def test_invented_values_make_only_so_many_keys_and_free_no_spent_one(fleet, folder, kind):
    fleet.redis("--cluster-enabled", "yes", "--cluster-announce-ip", HUB)
    redis("cluster", "addslotsrange", 0, 16383)
    lines = ('key = ["query:user"]', 'scope = "fleet"', KINDS[kind].format(2, 1))
    node = fleet.add({}, "".join(rule(name, f'match.path = "/{name}"', *lines) for name in "ab"))
    assert [through(node, "/a?user=alice").status for _ in range(2)] == [200, 200]
    assert through(node, "/b?user=bob").status == 200

    urls = folder / "urls"
    urls.write_text("".join(f"http://{node.address}:8080/a?user=u{n}\n" for n in range(6000)))
    load = ["h2load", "-n6000", "-m32", "-i", urls]
    assert "6000 2xx" in subprocess.run(load, capture_output=True, text=True).stdout

    assert 4000 < len(redis("keys", "*:c1*").split()) <= 4096 + 1
    assert through(node, "/a?user=alice").status == 429
    assert [through(node, "/b?user=bob").status for _ in range(2)] == [200, 429]
    node.ctl("reset", "alice", "--fleet")
    assert through(node, "/a?user=alice").status == 200
    lists = redis("keys", "*:v1*").split()
    assert len(lists) == 64 + 1 and int(redis("pttl", lists[0])) > 0


def test_a_crowd_makes_only_so_many_keys_and_customers_still_get_theirs(fleet):
    fleet.redis()
    limit = rule("all", 'match.path = "/a"', 'key = ["principal"]', 'scope = "fleet"', KINDS["fixed"].format(4))
    settings = {"fleet.max_keys": 64, "clients.trusted_proxies": [HUB]}
    nodes = [fleet.add(settings, limit + key_table("k")) for _ in range(2)]

    def admitted(**client):
        return sum(through(nodes[0], "/a", **client).status == 200 for _ in range(6))

    assert through(nodes[0], "/a", forwarded="192.0.2.1").status == 200
    for n in range(200):
        assert through(nodes[n % 2], "/a", forwarded=f"198.51.100.{n}").status == 200
    assert len(redis("keys", "*:c1*").split()) < 64
    assert admitted(forwarded="192.0.2.2") == 2
    eventually(lambda: "fleet.max_keys" in nodes[0].problems())
    assert admitted(forwarded="192.0.2.1") == 3
    assert admitted(key="k") == 4
