"""Allocations that fail on the fleet's thread end neither the daemon nor its part in the fleet."""

import contextlib
import shutil
import subprocess

import pytest

from support.client import eventually, get, statuses

RULE = '[[rule]]\nscope = "fleet"\nmatch.path = "/x"\nfixed = { limit = 2, window = "10m" }\n'
FAILING_NEW = """
// Preloaded into a daemon. While the file "starve" is in its folder, one in twenty allocations on
// the thread called "fleet" fails, and each failure adds a byte to that file.
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <new>
#include <string_view>

namespace {

bool should_fail() {
  thread_local unsigned seed = 1;
  if (rand_r(&seed) % 20 != 0) return false;
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  if (std::string_view(name.data()) != "fleet") return false;
  const int file = open("starve", O_WRONLY | O_APPEND | O_CLOEXEC);
  return file >= 0 && write(file, "x", 1) + close(file) == 1;
}

}  // namespace

void* operator new(std::size_t size) {
  void* memory = should_fail() ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
"""


@pytest.mark.memory  # the sanitizers have an operator new of their own
def test_a_node_recovers_from_failed_allocations(daemons, upstream, spawn, folder):
    library = folder / "failing_new.so"
    compiler = [shutil.which("clang++-19") or "c++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-"]
    subprocess.run([*compiler, "-o", library], input=FAILING_NEW, text=True, check=True)
    spawn("redis-server", "--save", "", port=6379)
    settings = {"fleet.redis": "redis://127.0.0.1", "fleet.timeout": "1s"}
    starved = daemons(settings, RULE)
    starved.environment = {"LD_PRELOAD": str(library)}
    other = daemons({**settings, "shim.listen": ["127.0.0.1:8090"]}, RULE)
    for node in (starved, other):
        node.start()
    eventually(lambda: other.status()["health"] == "ok")

    failures = starved.folder / "starve"
    failures.touch()
    failures.chmod(0o666)
    for n in range(12):
        other.ctl("deny", "add", f"203.0.113.{n}", "--fleet")
        starved.run_ctl("reset", f"198.51.100.{n}", "--fleet")
        # A failed allocation may cost the request that it was for.
        with contextlib.suppress(TimeoutError):
            assert get("/x", forwarded=f"198.51.100.{n}", timeout=0.2).status == 200
    eventually(lambda: failures.stat().st_size >= 50, 30)
    failures.unlink()

    eventually(lambda: starved.status()["health"] == "ok" and len(starved.rows("deny", "list")) == 12)
    assert statuses(2, "/x") == [200, 200] and get("/x", port=8090).status == 429
    starved.ctl("deny", "add", "192.0.2.1", "--fleet")
    eventually(lambda: len(other.rows("deny", "list")) == 13)
