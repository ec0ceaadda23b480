"""A state folder that a release wrote, and the clocks and boot that it was written under.

Counters mean something only at the time and in the boot that wrote them. So the daemon that makes
the folder and the one that opens it both get a wall clock, a monotonic clock and a boot id of
their own.
"""

import glob
import time
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
BOOT_ID = "00000000-0000-4000-8000-000000000001\n"
FIRST_UPTIME = 100_000


def pretend(daemon, date, uptime, boot_id=BOOT_ID):
    """For a daemon that is about to start. It gets mount and time namespaces of its own."""
    (daemon.folder / "boot_id").write_text(boot_id)
    daemon.wrapper = [
        *("unshare", "--mount", "--time", f"--monotonic={uptime - int(time.monotonic())}"),
        *("sh", "-c", 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec env "$@"', "-"),
        "LD_PRELOAD=" + glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0],
        *(f"FAKETIME=@{date}", "FAKETIME_DONT_FAKE_MONOTONIC=1", "TZ=UTC"),
    ]
