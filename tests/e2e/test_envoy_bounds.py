"""The bound on the descriptors of one call from Envoy."""

import pytest

from support.hook import HOOKS
from support.process_limits import MIB
from support.rpc import ENVOY, OK, call, envoy_request, field

pytestmark = pytest.mark.memory


def test_envoy_may_send_64_descriptors(start_capped):
    start_capped(HOOKS)
    one = envoy_request({"remote_address": "198.51.100.7", "path": "/api/x"})
    assert len(call(ENVOY, one * 64)[2]) == 64
    for count in (65, 10_000):
        with pytest.raises(ConnectionError, match="more than 64 descriptors"):
            call(ENVOY, one * count)
    assert call(ENVOY, one)[1] == [OK]


def test_millions_of_descriptors_are_refused_in_little_memory(start_capped):
    daemon = start_capped(HOOKS)
    with pytest.raises(ConnectionError, match="INVALID_ARGUMENT|RESOURCE_EXHAUSTED"):
        call(ENVOY, field(2, b"") * 2_000_000)
    peak = daemon.memory("VmHWM")
    daemon.stop()
    assert peak < 96 * MIB
