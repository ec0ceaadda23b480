"""Refusals that are kept back for a second, and what they cost meanwhile."""

import contextlib
import subprocess
import time

import pytest

from support.client import ask, at_once, connect, get, head, statuses, timed
from support.daemon import key_table


@pytest.mark.memory
def test_the_bodies_of_held_refusals_are_not_kept(start, authority, folder):
    daemon = start({**authority.shim_settings(), "limits.slow_after": 1})
    statuses(4)
    (folder / "body").write_bytes(bytes(70_000))
    before = daemon.memory("VmHWM")
    load = [
        "h2load",
        "-n896",
        "-c7",
        "-m128",
        "-d",
        folder / "body",
        "https://localhost:8443/api/x",
    ]
    assert "896 4xx" in subprocess.run(load, capture_output=True, text=True).stdout
    assert daemon.memory("VmHWM") - before < 24 << 20


def test_a_held_refusal_takes_little_of_an_endless_body(start):
    start({"limits.slow_after": 1})
    statuses(4)
    sent, end = 0, time.monotonic() + 0.6
    with connect(timeout=0.2) as connection, contextlib.suppress(TimeoutError):
        connection.sendall(head(method="POST", headers={"Content-Length": 1 << 40}))
        while time.monotonic() < end:
            sent += connection.send(bytes(1 << 20))
    assert sent < 32 << 20


@pytest.mark.parametrize("key", [None, "k1"])
def test_refusals_are_held_a_second_after_slow_after(start, key):
    daemon = start({"limits.slow_after": 2}, key_table("k1") + key_table("k2"))
    assert statuses(5, key=key) == [200] * 3 + [429] * 2
    assert daemon.status()["requests"]["held"] == 0
    reply, seconds = timed(lambda: get(key=key))
    assert reply.status == 429 and seconds >= 0.99
    assert int(reply.headers["Retry-After"]) <= 59
    assert get(key="k2").status == 200
    assert daemon.status()["requests"]["held"] == 1


@pytest.mark.concurrent
def test_the_number_of_held_refusals_is_bounded(start):
    daemon = start({"limits.slow_after": 1, "limits.max_held": 5})
    statuses(4)
    connections = [connect() for _ in range(20)]
    replies = at_once(20, lambda n: ask(connections[n]))
    assert {reply.status for reply in replies} == {429}
    assert daemon.status()["requests"]["held"] == 5
    assert sum(reply.headers["Connection"] == "close" for reply in replies) == 15
