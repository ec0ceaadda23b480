"""Who the client is."""

import socket
import struct

import pytest

from support.client import PROXY, ask, connect, exchange, get, head, is_closed, statuses
from support.daemon import key_table

pytestmark = pytest.mark.quick
FOURTH_REFUSED = [200, 200, 200, 429]


@pytest.mark.parametrize(
    "values",
    [
        [f"198.51.100.7:{port}" for port in range(5001, 5005)],
        ["198.51.100.7", "::ffff:198.51.100.7", "[::FFFF:c633:6407]:80", "junk, 198.51.100.7"],
        [f"2001:db8:0:1::{n}" for n in range(1, 5)],
        [f"203.0.113.{n}, 198.51.100.7, {PROXY}" for n in range(4)],
    ],
)
def test_spellings_of_one_source_share_a_window(start, values):
    start()
    assert [get(forwarded=value).status for value in values] == FOURTH_REFUSED
    assert get(forwarded="2001:db8:0:2::1").status == 200


def test_the_last_of_two_forwarding_lines_decides(start):
    start()
    assert [
        get(headers={"X-Forwarded-For": f"203.0.113.{n}"}, forwarded="198.51.100.7").status
        for n in range(4)
    ] == FOURTH_REFUSED


def test_an_entry_that_is_no_address_leaves_the_peer(start):
    daemon = start()
    junk = ["junk", "198.51.100.7, junk", ",", "unknown"]
    assert [get(forwarded=value).status for value in junk] == FOURTH_REFUSED
    assert [row["source"] for row in daemon.rows("dump", "sources")] == [PROXY]


def test_trusted_proxies_come_from_the_environment_too(daemons, upstream):
    daemon = daemons({"clients.trusted_proxies": None})
    daemon.environment = {"JIM_TRUSTED_PROXIES": " 10.0.0.0/8, 127.0.0.2 ,\r"}
    daemon.start()
    assert {get(forwarded=f"198.51.100.{n}").status for n in range(5)} == {200}
    assert daemon.json("get", "clients.trusted_proxies")["origin"] == "environment"


def test_prefix_lengths_can_widen_a_source(start):
    start({"clients.ipv4_prefix": 24, "clients.ipv6_prefix": 48})
    assert [get(forwarded=f"198.51.100.{n}").status for n in range(4)] == FOURTH_REFUSED
    assert [get(forwarded=f"2001:db8:0:{n}::1").status for n in range(4)] == FOURTH_REFUSED


def test_an_untrusted_peers_forwarding_and_identity_headers_are_replaced(start):
    start(tables=key_table("k1", tenant="acme"))
    forged = [
        "X-Forwarded-For",
        "X-Forwarded-Proto",
        "X-Forwarded-Host",
        "X-Forwarded-Prefix",
        "Forwarded",
        "X-Real-IP",
        "X-Request-ID",
        "X-Edgelimit-Principal",
        "X_Edgelimit_Principal",
        "X_Forwarded_For",
    ]
    reply = get(
        "/api//A%2fb?q=%20", key="k1", headers=dict.fromkeys(forged, "forged"), source="127.0.0.9"
    )
    assert "forged" not in reply.body.decode()
    assert reply.json["target"] == "/api//A%2fb?q=%20"
    expected = {
        "X-Forwarded-For": "127.0.0.9",
        "X-Forwarded-Proto": "http",
        "X-Forwarded-Host": "api.test",
        "Host": "api.test",
        "X-Edgelimit-Principal": "k1",
        "X-Edgelimit-Tenant": "acme",
    }
    assert {name: reply.upstream_header(name) for name in expected} == {
        k: [v] for k, v in expected.items()
    }
    assert len(reply.upstream_header("X-Request-ID")[0]) == 32


def test_a_trusted_proxys_headers_are_kept_but_not_its_word_on_identity(start):
    start()
    reply = get(
        forwarded="198.51.100.7",
        headers={
            "X-Forwarded-Proto": "https",
            "X-Request-ID": "abc-1",
            "X-Edgelimit-Principal": "admin",
        },
    )
    assert reply.upstream_header("X-Forwarded-For") == [f"198.51.100.7, {PROXY}"]
    assert reply.upstream_header("X-Forwarded-Proto") == ["https"]
    assert reply.upstream_header("X-Request-ID") == ["abc-1"]
    assert reply.upstream_header("X-Edgelimit-Principal") == []


PROXY_V1 = b"PROXY TCP4 198.51.100.7 127.0.0.1 5001 8080\r\n"
PROXY_V2 = (
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"
    + socket.inet_aton("198.51.100.7")
    + socket.inet_aton("127.0.0.1")
    + struct.pack("!HH", 5001, 8080)
)


@pytest.mark.parametrize("header", [PROXY_V1, PROXY_V2])
@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_header_names_the_client(start, authority, header, tls):
    start({**authority.shim_settings(), "shim.proxy_protocol": True})
    with connect(PROXY, port=8443 if tls else 8080) as raw:
        for byte in header:
            raw.sendall(bytes([byte]))
        connection = (
            authority.client_context().wrap_socket(raw, server_hostname="localhost") if tls else raw
        )
        replies = [ask(connection, forwarded=f"203.0.113.{n}") for n in range(4)]
    assert [reply.status for reply in replies] == FOURTH_REFUSED
    assert replies[0].upstream_header("X-Forwarded-For") == ["198.51.100.7"]


@pytest.mark.parametrize("header", [PROXY_V1, PROXY_V2])
def test_a_proxy_header_from_anyone_else_is_malformed(start, upstream, header):
    start()
    assert exchange(header + head()).startswith(b"HTTP/1.1 400")
    assert not upstream.seen


def test_the_lists_hold_without_an_interface(start):
    daemon = start({"clients.deny": ["127.0.66.0/24"], "clients.allow": ["127.0.66.9"]})
    daemon.ctl("set", "limits.enabled", "false")
    assert is_closed(connect("127.0.66.1"), 2)
    daemon.ctl("unset", "limits.enabled")
    assert statuses(5, source="127.0.66.9") == [200] * 5


def test_a_credential_that_connection_names_does_not_make_a_principal_the_upstream_cannot_see(
    start,
):
    start(tables=key_table("k1"))
    reply = get(key="k1", headers={"Connection": "X-API-Key"})
    assert bool(reply.upstream_header("X-API-Key")) == bool(
        reply.upstream_header("X-Edgelimit-Principal")
    )


def test_rules_see_the_host_that_stands_in_for_an_empty_one(start):
    start(tables='[[rule]]\nmatch.host = "127.0.0.1"\nfixed = { limit = 1, window = "1m" }')
    assert statuses(2, headers={"Host": ""}) == [200, 429]
