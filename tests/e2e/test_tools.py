"""What the scripts in tools/ leave behind on the machine."""

import subprocess
from pathlib import Path

import pytest

import netns
from support.client import eventually
from support.daemon import ROOT

POLICY = Path("/usr/sbin/policy-rc.d")


@pytest.fixture
def install(folder):
    """Installs a package with an apt-get that runs `script`, in a /usr/sbin of this test's own."""
    netns.run("mount -t tmpfs tmpfs /usr/sbin")

    def run(script):
        fakes = {"dpkg-query": "", "apt-cache": "", "systemctl": ""}
        fakes["apt-get"] = f'[ "$1" = install ] || exit 0; cp {POLICY} {folder}/seen; {script}'
        for name, text in fakes.items():
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        return subprocess.run(
            ["bash", "-ec", f"source {ROOT}/tools/lib/common.sh; install_packages run; exit"],
            env={"PATH": f"{folder}:/usr/bin:/bin"},
            start_new_session=True,
        ).returncode

    yield run
    netns.run("umount /usr/sbin")


@pytest.mark.parametrize("script", ["exit 0", "exit 100", "kill -TERM 0"])
def test_services_may_start_again_however_an_installation_ends(install, folder, script):
    assert (install(script) == 0) == (script == "exit 0")
    assert "exit 101" in (folder / "seen").read_text()
    eventually(lambda: not POLICY.exists())


def test_a_systems_own_policy_for_services_stays(install):
    POLICY.write_text("its own")
    assert install("exit 0") == 0 and POLICY.read_text() == "its own"
