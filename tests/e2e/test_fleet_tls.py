"""rediss:// to real servers, sentinels and clusters, and what a node says when it fails."""

import subprocess

import pytest

from support.certs import Authority
from support.client import eventually, statuses

RULE = '[[rule]]\nscope = "fleet"\nmatch.path = "/x"\nfixed = { limit = 2, window = "10m" }\n'


class Servers:
    """Their certificate has the name localhost and no address. They want a client certificate."""

    def __init__(self, spawn, authority):
        self.spawn, self.authority = spawn, authority
        self.cert, self.key = authority.issue("localhost")
        cert, key = authority.issue("node")
        self.identity = {"fleet.cert": cert, "fleet.key": key}
        self.name = {"fleet.server_name": "localhost"}

    def start(self, port, *options, first=()):
        self.spawn(
            *("redis-server", *first, "--port", 0, "--tls-port", port, *options),
            *("--tls-cert-file", self.cert, "--tls-key-file", self.key),
            *("--tls-ca-cert-file", self.authority.cert, "--tls-replication", "yes"),
            port=port,
        )

    def cli(self, port, *words):
        command = ["redis-cli", "--tls", "--cacert", self.authority.cert, "--cert", self.cert]
        command += ["--key", self.key, "-p", port, *words]
        return subprocess.run(list(map(str, command)), text=True, capture_output=True).stdout

    def settings(self, port):
        return {
            "fleet.redis": f"rediss://localhost:{port}",
            "fleet.ca_file": self.authority.cert,
            "fleet.timeout": "2s",
        }


@pytest.fixture
def servers(spawn, authority):
    return Servers(spawn, authority)


def expect_problem(start, settings, *parts):
    daemon = start(settings, RULE)
    eventually(lambda: all(part in daemon.problems() for part in parts))
    daemon.stop()


def expect_counting(start, settings):
    daemon = start(settings, RULE)
    eventually(lambda: daemon.status()["health"] == "ok" and daemon.status()["fleet"]["nodes"])
    assert statuses(3, "/x") == [200, 200, 429] and daemon.status()["fleet"]["admitted_alone"] == 0


@pytest.mark.parametrize("version", ["TLSv1.2", pytest.param("TLSv1.3", marks=pytest.mark.quick)])
def test_a_server_that_wants_a_client_certificate(start, servers, folder, version):
    servers.start(6390, "--tls-protocols", version)
    settings = servers.settings(6390)
    expect_problem(start, settings, "asks for a client certificate; set fleet.cert and fleet.key")
    cert, key = Authority(folder, "other").issue("stranger")
    stranger = {"fleet.cert": cert, "fleet.key": key}
    expect_problem(start, {**settings, **stranger}, "refused the client certificate", "fleet.cert")
    expect_counting(start, {**settings, **servers.identity})


def test_a_cluster_that_announces_addresses(start, servers):
    ports = (7001, 7002, 7003)
    for port in ports:
        cluster = ("--cluster-enabled", "yes", "--cluster-config-file", f"{port}.conf")
        servers.start(port, *cluster, "--tls-cluster", "yes", "--tls-auth-clients", "no")
    servers.cli(7001, "--cluster", "create", *(f"127.0.0.1:{n}" for n in ports), "--cluster-yes")
    eventually(lambda: all("state:ok" in servers.cli(n, "cluster", "info") for n in ports), 30)
    settings = servers.settings(7001)
    expect_problem(start, settings, "rediss://127.0.0.1:700", "set fleet.server_name")
    expect_counting(start, {**settings, **servers.name})


def test_sentinels_get_the_name_and_the_certificate_too(start, servers, folder):
    servers.start(6390)
    (folder / "sentinel.conf").write_text("sentinel monitor main 127.0.0.1 6390 1\n")
    servers.start(26390, first=("sentinel.conf", "--sentinel"))
    settings = {
        **servers.settings(26390),
        "fleet.redis": "rediss://127.0.0.1:26390",
        "fleet.sentinel_master": "main",
    }
    expect_problem(start, {**settings, **servers.identity}, ":26390", "set fleet.server_name")
    expect_problem(start, {**settings, **servers.name}, ":26390", "set fleet.cert")
    expect_counting(start, {**settings, **servers.identity, **servers.name})


def test_other_failures_name_their_setting(start, daemons, servers):
    servers.start(6390)
    good = {**servers.settings(6390), **servers.identity}
    expect_problem(start, {**good, "fleet.server_name": "x.test"}, "not for x.test", "server_name")
    expect_problem(start, {**good, "fleet.ca_file": None}, "set fleet.ca_file")
    expect_problem(start, {"fleet.redis": "redis://127.0.0.1:6390"}, "write rediss://")
    for wrong, words in (
        ({"fleet.key": None}, "fleet.cert and fleet.key go together"),
        ({"fleet.key": servers.key}, "fleet.cert and fleet.key: cannot use the key"),
        ({"fleet.redis": "redis://127.0.0.1"}, "fleet.cert is for TLS"),
    ):
        daemon = daemons({**good, **wrong})
        assert words in daemon.fail_to_start() and words in daemon.refuses("check", daemon.config)
