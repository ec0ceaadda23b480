"""Every test runs in network and mount namespaces of its own."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

import netns
from support.certs import Authority
from support.client import eventually, is_listening
from support.daemon import ROOMY, Daemon, key_table
from support.h2server import Http2Upstream
from support.process_limits import MIB, allow_many_descriptors
from support.tokens import EC, ISSUER, RSA, jwk
from support.upstream import Upstream
from support.wire import ATTACH_MODES, GUARDED, Wire


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI counts as a failure: {report.longrepr}"


@pytest.fixture(autouse=True)
def namespaces():
    try:
        netns.isolate()
    except PermissionError:
        pytest.skip("needs root, to make network namespaces")


@pytest.fixture
def folder():
    # Short enough for a unix socket's path, and open to the users that servers switch to.
    path = Path(tempfile.mkdtemp(prefix="edgelimit-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def upstreams():
    servers = []

    def start(*arguments, **options):
        servers.append(Upstream(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def upstream(upstreams):
    return upstreams()


@pytest.fixture
def h2_upstream():
    started = Http2Upstream(5300)
    yield started
    started.stop()


@pytest.fixture
def daemons(folder):
    """Makes daemons that are not started yet. Each must stop cleanly at the end."""
    made = []

    def make(settings=None, tables=""):
        made.append(Daemon(folder / f"node{len(made)}").configure(settings, tables))
        return made[-1]

    yield make
    try:
        for daemon in made:
            if daemon.process:
                daemon.stop()
    finally:
        for daemon in made:
            if daemon.process:
                daemon.kill()


@pytest.fixture
def start(daemons, upstream):
    """Starts a daemon in front of the upstream. Limits are 3 a minute unless settings differ."""
    return lambda *arguments, **options: daemons(*arguments, **options).start()


@pytest.fixture
def spawn(folder):
    """Starts another program, and waits for its port if one is given."""
    processes = []

    def start_program(*command, port=None, **options):
        options.setdefault("stdout", subprocess.DEVNULL)
        processes.append(subprocess.Popen(list(map(str, command)), cwd=folder, **options))
        if port:
            eventually(lambda: is_listening(port), 30)
        return processes[-1]

    yield start_program
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()


@pytest.fixture
def nginx(spawn, folder):
    def start_nginx(http_block, port):
        temporary = "".join(
            f"{kind}_temp_path {folder}/{kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        config = folder / f"nginx-{port}.conf"
        config.write_text(
            f"daemon off; pid nginx-{port}.pid; events {{ worker_connections 4096; }}\n"
            f"http {{ access_log off; {temporary}\n{http_block}\n}}"
        )
        return spawn("nginx", "-p", folder, "-e", folder / "nginx.log", "-c", config, port=port)

    return start_nginx


@pytest.fixture
def authority(folder):
    return Authority(folder)


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def start_capped(daemons, upstream):
    """Starts a daemon whose peak resident memory must stay under `mib`."""
    caps = []
    allow_many_descriptors()

    def start(settings=None, tables="", mib=96):
        daemon = daemons(settings, tables)
        # This stops a runaway. It leaves room for the stacks, which count whether used or not.
        stacks = 8 * ((settings or {}).get("daemon.workers", 2) + 64)
        daemon.wrapper = ["prlimit", f"--stack={8 * MIB}", f"--data={(2 * mib + stacks) * MIB}"]
        caps.append((daemon, mib))
        return daemon.start()

    yield start
    for daemon, mib in caps:
        assert not daemon.process or daemon.memory("VmHWM") < mib * MIB


@pytest.fixture
def start_with_rules(start):
    """Starts a daemon with those tables, and the default limits out of the way."""
    return lambda *tables, **settings: start({**ROOMY, **settings}, "".join(tables))


@pytest.fixture
def start_with_tls(start, authority):
    """Starts a daemon whose shim also serves TLS, on port 8443."""
    return lambda settings=None, tables="": start(
        {**authority.shim_settings(), **(settings or {})}, tables
    )


@pytest.fixture
def start_guarded(start, wire):
    """Starts a daemon that guards the wire, blocks after five strikes, and knows the key k1."""
    return lambda settings=None: start(
        {**GUARDED, "kernel.block_after": 5, **(settings or {})}, key_table("k1")
    )


@pytest.fixture(params=ATTACH_MODES)
def attach_mode(request):
    return request.param


@pytest.fixture
def hung_route(upstream):
    """The upstream takes requests for /hung, and answers none until this event is set."""
    event = threading.Event()
    upstream.routes["/hung"] = lambda handler: event.wait(120) and handler.reply(200, b'{"id":"u"}')
    yield event
    event.set()


@pytest.fixture
def issuer(upstreams):
    """An OIDC issuer at ISSUER. A test may change its `keys`."""
    server = upstreams(5300)
    server.keys = [jwk(RSA, "rsa"), jwk(EC, "ec"), jwk(RSA, "only-ps", alg="PS256")]
    server.routes["/keys"] = lambda handler: handler.reply(
        200, json.dumps({"keys": server.keys}).encode()
    )
    server.routes["/.well-known/openid-configuration"] = lambda handler: handler.reply(
        200, json.dumps({"issuer": ISSUER, "jwks_uri": ISSUER + "/keys"}).encode()
    )
    return server


@pytest.fixture
def verify_server(upstreams):
    server = upstreams(5300)
    server.valid = {"good": "u1", "other": "u2", "Bearer tok": "u3", "session=s1": "u4"}
    server.delay = 0

    def userinfo(handler):
        time.sleep(server.delay)
        user = server.valid.get(
            next(filter(None, map(handler.headers.get, ("X-API-Key", "Authorization", "Cookie"))))
        )
        handler.reply(
            200 if user else 401,
            json.dumps({"userId": user, "tenant": "acme"}).encode(),
            [("X-User", f"h-{user}")],
        )

    server.routes["/userinfo"] = userinfo
    return server


@pytest.fixture
def open_sockets():
    """An ExitStack for sockets that stay open until the test ends, however many."""
    allow_many_descriptors()
    with contextlib.ExitStack() as stack:
        yield stack
