"""The bounds on the VLAN tags and IPv6 extension headers that the kernel program reads."""

import socket
import struct

import pytest

from support.client import eventually
from support.wire import A6, EDGE6, GUARDED

pytestmark = pytest.mark.memory


@pytest.mark.parametrize("layer", ["tags", "extensions"])
def test_the_kernel_reads_through_8_layers_and_lets_no_more_hide_a_packet(
    start_capped, wire, layer
):
    daemon = start_capped({**GUARDED, "clients.deny": [A6]})

    def to_an_unguarded_port(tags=0, extensions=0):
        kinds = [socket.IPPROTO_DSTOPTS] * extensions + [socket.IPPROTO_UDP]
        payload = b"".join(bytes([kind]) + bytes(7) for kind in kinds[1:])
        payload += struct.pack("!4H", 9, 9, 8, 0)
        addresses = b"".join(socket.inet_pton(socket.AF_INET6, each) for each in (A6, EDGE6))
        ip = struct.pack("!IHBB", 6 << 28, len(payload), kinds[0], 64) + addresses
        return b"\xff" * 6 + b"\x02" * 6 + b"\x81\0\0\x01" * tags + b"\x86\xdd" + ip + payload

    with wire.host.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        for depth in (8, 8, 8, 9, 170):
            raw.sendto(to_an_unguarded_port(**{layer: depth}), ("eth0", 0))
    eventually(lambda: daemon.status()["packets"]["dropped"] >= 2)
    assert daemon.status()["packets"]["dropped"] == 2
