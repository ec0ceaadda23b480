"""The bounds on one HTTP/2 connection's streams, resets and CONTINUATION frames."""

import contextlib

import pytest

from support.client import eventually
from support.daemon import ROOMY
from support.h2client import Http2
from support.hoarding import frame

pytestmark = pytest.mark.memory


class TestHttp2:
    @pytest.fixture
    def client(self, start_capped, authority):
        start_capped({**ROOMY, **authority.shim_settings()})
        return Http2(authority)

    def test_128_streams_are_served_at_once_and_the_rest_refused(
        self, client, hung_route, upstream
    ):
        streams = [client.queue("/hung") for _ in range(1000)]
        assert {client.wait(each)["reset"] for each in streams[128:]} == {7}
        eventually(lambda: len(upstream.seen) == 128, 30)
        hung_route.set()
        assert {client.status(each) for each in streams[:128]} == {200}

    @pytest.mark.parametrize("resets, status", [(175, 200), (2000, 0)])
    def test_a_connection_outlives_fewer_than_about_200_resets(
        self, client, hung_route, resets, status
    ):
        for _ in range(resets):
            client.h2.reset_stream(client.queue("/hung"))
        assert client.status(client.queue()) == status

    @pytest.mark.parametrize("frames, status", [(8, 200), (9, 0), (100_000, 0)])
    def test_a_head_may_have_8_continuation_frames(self, client, frames, status):
        stream = client.queue()
        fields = client.h2.data_to_send()[9:]
        with contextlib.suppress(OSError):
            continuations = frame(9, 0, 1) * (frames - 1) + frame(9, 4, 1, fields)
            client.socket.sendall(frame(1, 1, 1) + continuations)
        assert client.status(stream) == status
