"""Which address a request is counted under, and the lists that apply to it."""

import pytest

from support.client import PROXY, connect, get, is_closed, statuses
from support.daemon import FOURTH_REFUSED

pytestmark = pytest.mark.quick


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


def test_the_lists_hold_without_an_interface(start):
    daemon = start({"clients.deny": ["127.0.66.0/24"], "clients.allow": ["127.0.66.9"]})
    daemon.ctl("set", "limits.enabled", "false")
    assert is_closed(connect("127.0.66.1"), 2)
    daemon.ctl("unset", "limits.enabled")
    assert statuses(5, source="127.0.66.9") == [200] * 5
