"""What idle connections and large bodies cost in memory."""

import subprocess

import pytest

from support.client import ask, connect, curl
from support.daemon import ROOMY
from support.process_limits import allow_many_descriptors


@pytest.mark.memory
def test_ten_thousand_idle_connections_cost_under_4_kib_each(start):
    allow_many_descriptors()
    daemon = start({"limits.unauthenticated_per_minute": 1, "limits.slow_after": 0})
    before = daemon.memory()
    connections = []
    for number in range(10_000):
        connections.append(connect(f"127.1.0.{number % 20 + 1}"))
        ask(connections[-1])
    assert daemon.status()["connections"] == 10_000
    assert (daemon.memory() - before) / 10_000 < 4096
    for connection in connections:
        connection.close()


@pytest.mark.memory
@pytest.mark.parametrize("url", ["http://127.0.0.1:8080", "https://localhost:8443"])
def test_a_gibibyte_streams_both_ways_in_little_memory(start, authority, url):
    daemon = start({**ROOMY, **authority.shim_settings()})
    before = daemon.memory("VmHWM")
    quiet = ["--cacert", authority.cert, "-o", "/dev/null", "-w", "%{size_download}"]
    assert curl(*quiet, f"{url}/api/x?bytes={1 << 30}").stdout == str(1 << 30)
    assert (
        curl(
            *quiet, "--limit-rate", "10M", "--max-time", "2", f"{url}/api/x?bytes={1 << 30}"
        ).returncode
        == 28
    )
    with subprocess.Popen(["head", "-c", "1G", "/dev/zero"], stdout=subprocess.PIPE) as zeros:
        assert (
            f'"length": {1 << 30}'
            in curl(
                "--cacert", authority.cert, "-T", "-", url + "/api/x", stdin=zeros.stdout
            ).stdout
        )
    assert daemon.memory("VmHWM") - before < 16 << 20
