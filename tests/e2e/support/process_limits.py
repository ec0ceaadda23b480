"""Caps on the memory of the programs under test, and descriptors for the tests themselves."""

import resource
import subprocess

from support.daemon import BIN

MIB = 1 << 20


def capped_ctl(*words, mib=128):
    return ["prlimit", f"--data={mib * MIB}", BIN / "edgelimitctl", *map(str, words)]


def run_capped_ctl(*words, **cap):
    return subprocess.run(capped_ctl(*words, **cap), capture_output=True, text=True, timeout=120)


def allow_many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
