"""The bounds on a head's bytes, fields and target, and on the readings of a path."""

import http.client

import pytest

from support.client import get
from support.daemon import ROOMY
from support.h2client import Http2

pytestmark = pytest.mark.memory


class TestHeads:
    # The status past the limit, and a request just under, just over and far over it.
    LIMITS = {
        "bytes": (431, lambda n: ("/", [("x-a", "a" * 990)] * n), 32, 34, 5000),
        "fields": (431, lambda n: ("/", [("x-a", "1")] * (n - 1)), 256, 257, 20_000),
        "target": (414, lambda n: ("/".ljust(n, "a"), []), 16 << 10, (16 << 10) + 1, 30_000),
    }

    @pytest.fixture(autouse=True)
    def python_takes_any_number_of_fields(self, monkeypatch):
        monkeypatch.setattr(http.client, "_MAXHEADERS", 1000)

    @pytest.mark.parametrize("version", [1, 2])
    @pytest.mark.parametrize("limit", LIMITS)
    def test_a_request_passes_only_within_them(
        self, start_capped, authority, upstream, limit, version
    ):
        start_capped({**ROOMY, **authority.shim_settings()})
        refusal, request, *sizes = self.LIMITS[limit]

        def status(path, headers):
            if version == 1:
                return get(path, headers=headers).status
            client = Http2(authority)
            return client.status(client.queue(path, headers=headers))

        assert [status(*request(size)) for size in sizes] == [200, refusal, refusal]
        assert len(upstream.seen) == 1

    @pytest.mark.parametrize("limit", ["bytes", "fields"])
    def test_an_upstreams_answer_past_them_is_502(self, start_capped, upstream, limit):
        start_capped(ROOMY)
        _, request, under, _, far_over = self.LIMITS[limit]
        for size, status in [(under, 200), (far_over, 502)]:
            fields = "".join(f"{name}: {value}\r\n" for name, value in request(size)[1])
            answer = f"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{fields}\r\n".encode()
            upstream.routes["/big"] = lambda handler: handler.wfile.write(answer)
            assert get("/big").status == status

    def test_a_path_may_have_128_readings(self, start_capped, upstream):
        daemon = start_capped(ROOMY)
        under = "/x//a;b/./%41/c\\d/e%2ff/h%3bi/g./z"
        assert len(daemon.json("explain", "GET", under, "--source", "::1")["paths"]) == 128
        over = "//a/b;c\\d//../%2e%2e/e%2f..%5cf%3bg/%20h./%c4%b1/./%2541"
        assert [get(path).status for path in (under, over, over * 250)] == [200, 400, 400]
        assert len(upstream.seen) == 1
