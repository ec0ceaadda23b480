"""How verify URLs and key URLs are reached: name lookups and proxies."""

import socket
import time

import pytest

import netns
from support.client import at_once, eventually
from support.daemon import ROOMY
from support.tokens import VERIFY, principal_of


@pytest.fixture
def silent_dns(folder):
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:1\n")
    netns.run(f"mount --bind {folder}/resolv.conf /etc/resolv.conf")
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        yield
    netns.run("umount /etc/resolv.conf")


def test_a_stuck_name_lookup_holds_up_no_other_check(start, verify_server, silent_dns):
    start({**VERIFY, "identity.jwt.issuer": "https://id.test", "identity.jwt.audience": "api"})
    time.sleep(2.5)
    assert principal_of(key="good") == "app:u1"


def test_stuck_name_lookups_do_not_pile_up(start, silent_dns):
    daemon = start(
        {**ROOMY, "identity.verify_url": "http://app.test/", "identity.verify_timeout": "100ms"}
    )
    before = daemon.descriptors()
    assert {principal_of(key=f"junk{n}", source=f"127.0.1.{n}") for n in range(1, 31)} == {None}
    assert daemon.descriptors() < before + 15


def test_a_burst_of_checks_shares_one_name_lookup(start, silent_dns):
    daemon = start(
        {**ROOMY, "identity.verify_url": "http://app.test/", "identity.verify_timeout": "1s"}
    )
    before = daemon.descriptors()
    assert set(at_once(50, lambda n: principal_of(key=f"junk{n}"))) == {None}
    eventually(lambda: daemon.descriptors() < before + 60, 3)


@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
def test_keys_are_fetched_directly_where_the_environment_says_so(
    daemons, upstream, monkeypatch, name
):
    for each in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(each, raising=False)
    netns.run("ip address add 10.9.9.9/32 dev lo")
    daemon = daemons(
        {"identity.jwt.issuer": "https://10.9.9.9:5400", "identity.jwt.audience": "api"}
    )
    daemon.environment = {"https_proxy": "http://127.0.0.1:9", name: "10.9.9.9"}
    with socket.create_server(("10.9.9.9", 5400)) as server:
        server.settimeout(10)
        daemon.start()
        assert server.accept()[1][0] == "10.9.9.9"
