"""A client behind a NAT64 translator is its IPv4 address, however that address arrives."""

import json

import pytest

import netns
from support.client import PROXY, eventually, exchange, get, head, statuses
from support.daemon import edgelimitctl
from support.wire import EDGE6, GUARDED

CLIENTS = [f"198.51.100.{n}" for n in range(11, 51)]


def translated(ipv4):
    return f"64:ff9b::{ipv4}"


@pytest.mark.quick
def test_forty_forwarded_clients_are_forty_ipv4_sources(start):
    daemon = start()
    assert [get(forwarded=translated(client)).status for client in CLIENTS] == [200] * 40
    assert {row["source"] for row in daemon.rows("dump", "sources")} == set(CLIENTS)
    spellings = (CLIENTS[0], f"[64:ff9b:1::{CLIENTS[0]}]:443", translated(CLIENTS[0]))
    assert [get(forwarded=each).status for each in spellings] == [200, 200, 429]
    daemon.ctl("reset", translated(CLIENTS[0]))
    assert get(forwarded=CLIENTS[0]).status == 200


def test_a_proxy_header_names_the_ipv4_client(start):
    daemon = start({"shim.proxy_protocol": True})
    line = f"PROXY TCP6 {translated(CLIENTS[0])} ::1 1000 80\r\n".encode()
    exchange(line + head(headers={"Connection": "close"}), source=PROXY)
    assert [row["source"] for row in daemon.rows("dump", "sources")] == [CLIENTS[0]]


def test_either_spelling_lists_and_unlists_both(start):
    daemon = start()
    daemon.ctl("deny", "add", "64:ff9b::203.0.113.0/120", "192.0.2.7")
    for ipv4 in ("203.0.113.9", "192.0.2.7"):
        assert get(forwarded=ipv4).status == get(forwarded=translated(ipv4)).status == 403
    daemon.ctl("deny", "remove", "203.0.113.0/24", translated("192.0.2.7"))
    assert daemon.restart().rows("deny", "list") == []
    assert "by their IPv4 addresses" in daemon.ctl("deny", "add", "64:ff9b::/96")
    assert get(forwarded="203.0.113.9").status == 200


def test_the_kernel_and_the_shim_agree_on_a_translated_peer(start, wire):
    peers = [translated(client) for client in CLIENTS[:5]]
    netns.run("ip -6 route add 64:ff9b::/96 dev edge0")
    with wire.host.entered():
        (link,) = [each for each in json.loads(netns.run("ip -j link")) if each["ifname"] != "lo"]
        for peer in peers:
            netns.run(f"ip address add {peer}/128 dev {link['ifname']} nodad")
    daemon = start({**GUARDED, "shim.listen": [f"[{EDGE6}]:8080"]})
    assert [wire.curl(f"64:ff9b::c633:64{n:02x}") for n in range(11, 16)] == [200] * 5
    assert {row["source"] for row in daemon.rows("dump", "sources")} == set(CLIENTS[:5])
    daemon.ctl("deny", "add", CLIENTS[0])
    assert not wire.can_connect(peers[0]) and wire.can_connect(peers[1])


def test_no_spelling_of_a_private_address_is_trusted_or_allowed(start):
    peer = translated("10.0.0.1")
    netns.run(f"ip address add {peer}/128 dev lo nodad")
    start(
        {
            "shim.listen": ["[::1]:8080"],
            "clients.trusted_proxies": ["10.0.0.1"],
            "clients.allow": ["10.0.0.0/8"],
        }
    )
    replies = [get(forwarded=client, source=peer, host="::1") for client in CLIENTS[:4]]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]


def test_tunnels_give_one_ipv4_address_one_more_source_and_none_of_its_rights(start):
    start({"clients.allow": ["198.51.100.7"]})
    tunnels = ["2002:c633:6407:1::1", "2002:c633:6407:2::1"]
    tunnels += ["2001:0:c000:201:0:1:39cc:9bf8", "2001:0:c000:202:0:1:39cc:9bf8"]
    assert [get(forwarded=each).status for each in tunnels] == [200, 200, 200, 429]
    assert statuses(3, forwarded="2001:0:c000:201:0:1:39cc:9bf7") == [200] * 3


def test_such_an_address_can_be_listened_on_and_connected_to(daemons, nginx, spawn):
    host = translated("198.51.100.1")
    netns.run(f"ip address add {host}/128 dev lo nodad")
    nginx(f"server {{ listen 5300; listen [{host}]:5200; return 204; }}", 5300)
    spawn("redis-server", "--save", "", "--protected-mode", "no", "--bind", host, "127.0.0.1", port=6379)
    daemon = daemons(
        {
            "shim.listen": [f"[{host}]:8080"],
            "shim.upstream": [f"http://[{host}]:5200"],
            "fleet.redis": f"redis://[{host}]",
            "fleet.timeout": "5s",
        }
    ).start()
    assert get(source="::1", host=host).status == 204
    eventually(lambda: daemon.status()["fleet"]["state"] == "ok")


def test_simulate_counts_translated_clients_apart(daemons, folder):
    log = folder / "access.log"
    log.write_text(
        "".join(
            f'{translated(client)} - - [15/Jan/2027:12:00:00 +0000] "GET /api/x HTTP/1.1" 200 5\n'
            for client in CLIENTS + CLIENTS[:1] * 3
        )
    )
    result = edgelimitctl("simulate", "--config", daemons().config, log)
    assert CLIENTS[0] in result.stdout and "64:ff9b" not in result.stdout, result.stderr
