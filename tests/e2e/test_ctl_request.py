"""`edgelimitctl request`, the HTTP client that waits out a 429."""

import email.utils
import re
import time

import pytest

from support.client import timed
from support.daemon import edgelimitctl


class TestRequest:
    @pytest.fixture
    def refusing(self, upstream):
        """The URL of a server that sends these Retry-After values with a 429, and then answers."""

        def serve(*waits):
            pending = list(waits)

            def answer(handler):
                body = b"".join(handler.body_pieces())
                if not pending:
                    return handler.reply(
                        200, f"{handler.command} {handler.headers['X-A']} ".encode() + body
                    )
                wait = pending.pop(0)
                handler.reply(
                    429,
                    b"refused",
                    [("Retry-After", wait() if callable(wait) else wait)] if wait else [],
                )

            upstream.routes["/r"] = answer
            return "http://127.0.0.1:5200/r"

        return serve

    def test_it_waits_as_told_or_backs_off(self, refusing):
        url = refusing(None, "1", lambda: email.utils.formatdate(time.time() + 2, usegmt=True))
        result, seconds = timed(
            lambda: edgelimitctl("request", "-v", "-X", "PUT", "-H", "X-A: 1", "-d", "hi", url)
        )
        assert (result.returncode, result.stdout) == (0, "PUT 1 hi") and seconds >= 2.5
        assert re.findall(r"waiting [\d.]+ s \((.*?)\)", result.stderr) == [
            "backing off",
            "Retry-After",
            "Retry-After",
        ]

    def test_it_gives_up_after_five_retries_or_at_too_long_a_wait(self, refusing, upstream):
        result = edgelimitctl("request", refusing(*["0"] * 9))
        assert (result.returncode, len(upstream.seen)) == (
            1,
            6,
        ) and "after 5 retries" in result.stderr
        assert "more than the limit of 60 s" in edgelimitctl("request", refusing("61")).stderr

    def test_it_never_repeats_a_write_that_got_no_answer(self, upstream):
        result = edgelimitctl("request", "-d", "x", "http://127.0.0.1:5200/x?raw=%0D")
        assert (result.returncode, len(upstream.seen)) == (1, 1)
