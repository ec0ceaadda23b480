"""A real edgelimitd in a folder of its own, driven through edgelimitctl."""

import contextlib
import hashlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from support.client import eventually

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("EDGELIMIT_BUILD", ROOT / "build")) / "bin"

DEFAULTS = {
    "daemon.workers": 2,
    "shim.upstream": ["http://127.0.0.1:5200"],
    "clients.trusted_proxies": ["127.0.0.2"],
    "limits.authenticated_per_minute": 3,
    "limits.unauthenticated_per_minute": 3,
    "limits.max_sources": 4096,
    "limits.max_principals": 4096,
    "limits.max_rule_counters": 4096,
}
# The statuses of four requests under those limits.
FOURTH_REFUSED = [200, 200, 200, 429]
ROOMY = {"limits.authenticated_per_minute": 10**9, "limits.unauthenticated_per_minute": 10**9}


def key_table(name, secret=None, **fields):
    """A [[key]] whose secret is its id, unless another is given."""
    fields = {"id": name, "sha256": hashlib.sha256((secret or name).encode()).hexdigest(), **fields}
    return "[[key]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def config_text(settings, tables=""):
    """A setting whose value is None is left out."""
    merged = {**DEFAULTS, **settings}
    return (
        "".join(
            f"{name} = {json.dumps(value)}\n" for name, value in merged.items() if value is not None
        )
        + tables
        + "\n"
    )


def edgelimitctl(*words, **options):
    return subprocess.run(
        [BIN / "edgelimitctl", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def has_ended(pid):
    """Whether all threads of the process are gone, though nobody may have reaped it yet."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{pid}/status").read_text()
        return "State:\tZ" in status and "Threads:\t1\n" in status
    return True


class Daemon:
    """`process` is the parent, and `child` is the id of the process that serves."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "edgelimit.toml"
        self.log_file = folder / "daemon.log"
        self.process = None
        self.program = BIN / "edgelimitd"
        self.wrapper = []
        self.environment = {}
        folder.mkdir(exist_ok=True)

    def configure(self, settings=None, tables=""):
        self.config.write_text(config_text(settings or {}, tables))
        return self

    def launch(self, *flags):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, self.program, *(flags or ("--config", self.config))],
                stderr=log,
                cwd=self.folder,
                env={**os.environ, **self.environment},
            )

    def start(self, *flags):
        self.launch(*flags)
        eventually(lambda: "ready:" in self.log or self.process.poll() is not None, 30)
        assert self.process.poll() is None, self.log
        return self

    def fail_to_start(self, *flags):
        """Returns what the daemon said."""
        self.launch(*flags)
        assert self.process.wait(30) == 1, self.log
        self.process = None
        return self.log

    def kill(self):
        children = self.children()
        self.process.kill()
        self.process.wait()
        self.process = None
        eventually(lambda: all(map(has_ended, children)))

    def children(self):
        with contextlib.suppress(FileNotFoundError):
            pid = self.process.pid
            return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        return []

    @property
    def child(self):
        return int(re.findall(r"ready: .* in process (\d+)", self.log)[-1])

    def signal_child(self, number):
        os.kill(self.child, number)

    def kill_child(self):
        """Returns once another serves."""
        lost = self.child
        self.signal_child(signal.SIGKILL)
        eventually(lambda: self.child != lost, 30)

    def stop(self):
        """The second signal cuts the draining short."""
        process, self.process = self.process, None
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(20) == 0, self.log
        finally:
            process.kill()

    def restart(self):
        self.kill()
        return self.start()

    def reload(self, settings=None, tables=""):
        self.configure(settings, tables)
        return self.ctl("reload")

    @property
    def log(self):
        return self.log_file.read_text()

    def run_ctl(self, *words):
        return edgelimitctl("--control", f"unix:{self.folder}/control.sock", *words)

    def ctl(self, *words):
        result = self.run_ctl(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refuses(self, *words):
        """Returns the error of a command that must fail."""
        result = self.run_ctl(*words)
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stderr

    def rows(self, *words):
        return [json.loads(line) for line in self.ctl("--json", *words).splitlines()]

    def json(self, *words):
        (only,) = self.rows(*words)
        return only

    def status(self):
        return self.json("status")

    def problems(self):
        """All that `status` lists as a problem, a line each."""
        return "\n".join(self.status()["problems"])

    def server_states(self):
        """Of every server of every pool."""
        return [server["state"] for pool in self.status()["pools"] for server in pool["servers"]]

    def source(self, address):
        rows = self.rows("dump", "sources", "--filter", address)
        return rows[0] if rows else {"state": None, "strikes": 0, "requests": 0}

    def memory(self, field="RssAnon"):
        status = Path(f"/proc/{self.child}/status").read_text()
        return int(re.search(field + r":\s+(\d+)", status)[1]) * 1024

    def cpu_seconds(self):
        threads = Path(f"/proc/{self.child}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def descriptors(self):
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (self.process.pid, self.child))
