"""What the proxy snippets do when the hook is down, or cannot read a request."""

import shutil

import pytest

from support.client import get
from support.front import FRONT, SNIPPETS, start_front
from support.hook import HOOKS


@pytest.mark.parametrize("name, closed", [("nginx", 500), ("caddy", 502)])
def test_the_snippets_fail_closed(request, name, closed):
    start_front(name, request)
    assert get().status == closed


@pytest.mark.parametrize("name", ["nginx", "caddy"])
def test_the_snippets_fail_open_when_changed_as_they_say(daemons, request, folder, name):
    snippets = shutil.copytree(SNIPPETS, folder / "snippets")
    for path, old, new in [
        ("nginx/edgelimit-server.conf", "# error_page", "error_page"),
        ("edgelimit.caddy", "127.0.0.1:8081 {", "127.0.0.1:8081 127.0.0.1:8089 {"),
    ]:
        (snippets / path).write_text((snippets / path).read_text().replace(old, new))
    daemon = daemons(FRONT).start()
    stand_in = "http://:8089 {\nbind 127.0.0.1\nrespond 200\n}" if name == "caddy" else ""
    start_front(name, request, snippets, stand_in)
    assert [get().status for _ in range(4)] == [200, 200, 200, 429]
    daemon.kill()
    assert [get().status for _ in range(4)] == [200] * 4
    forged = get(headers={"X-Edgelimit-Tier": "pro"})
    assert forged.status == 403 or forged.upstream_header("X-Edgelimit-Tier") == []


def test_a_403_of_nginxs_own_stays_a_403(start, request):
    start(FRONT)
    start_front("nginx", request)
    reply = get("/private")
    assert reply.status == 403 and b"nginx" in reply.body


def test_a_header_that_only_nginx_accepts_does_not_make_it_fail_open(start, request):
    start(HOOKS)
    start_front("nginx", request)
    assert get(headers={"X-Odd": "\x01"}).status == 400
