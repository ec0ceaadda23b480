"""An upstream or a verify URL that takes requests and never answers."""

import contextlib

from support.client import ask, connect, eventually, get, head, read_reply, statuses
from support.daemon import ROOMY


class TestHungUpstream:
    def test_it_holds_up_only_its_own_requests_and_their_slots_come_back(
        self, start, upstream, hung_route
    ):
        daemon = start(
            {"daemon.workers": 1, "shim.upstream_timeout": "3s"},
            '[[rule]]\nmatch.path = "/hung"\nconcurrency = 20',
        )
        with contextlib.ExitStack() as stack:
            stuck = [stack.enter_context(connect(timeout=30)) for _ in range(20)]
            for connection in stuck:
                connection.sendall(head("/hung"))
            eventually(lambda: len(upstream.seen) == 20)
            assert [get("/hung").status, get().status] == [429, 200]
            assert {read_reply(connection).status for connection in stuck} == {504}
            assert daemon.status()["requests"]["upstream_errors"] == 20
            hung_route.set()
            assert {ask(connection, "/hung").status for connection in stuck} == {200}
        assert daemon.status()["health"] == "ok"

    def test_status_names_one_that_answers_nothing_until_it_answers(self, start, hung_route):
        daemon = start({"shim.upstream_timeout": "200ms"})
        assert statuses(5, "/hung") == [504] * 5
        assert "127.0.0.1:5200" in daemon.problems()
        hung_route.set()
        eventually(lambda: get("/hung").status == 200 and daemon.status()["health"] == "ok")


def test_credentials_are_verified_again_once_a_hung_verify_url_answers(start, hung_route):
    daemon = start(
        {
            **ROOMY,
            "identity.verify_url": "http://127.0.0.1:5200/hung",
            "identity.verify_timeout": "500ms",
        }
    )
    reply = get(key="new")
    assert (reply.status, reply.upstream_header("X-Edgelimit-Principal")) == (200, [])
    assert "verify URL" in daemon.problems()
    hung_route.set()
    eventually(lambda: get(key="new").upstream_header("X-Edgelimit-Principal") == ["app:u"])
    assert daemon.status()["health"] == "ok"
