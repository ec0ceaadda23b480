"""The largest numbers, tables and files that a configuration may have."""

import re

import pytest

from support.client import get, statuses
from support.daemon import ROOMY, key_table
from support.process_limits import MIB, run_capped_ctl

pytestmark = pytest.mark.memory


@pytest.fixture
def config_error(folder):
    """The error that `check` finds in a text, if any."""

    def check(text, **cap):
        (folder / "limit.toml").write_text(text)
        result = run_capped_ctl("check", folder / "limit.toml", **cap)
        assert result.returncode in (0, 1), result.stderr
        return result.stderr if result.returncode else None

    return check


class TestConfiguration:
    HUGE = 2**63 - 1
    SLOTS = ([64, 1 << 26], [0, 63, (1 << 26) + 1, HUGE], "from 64 to 67108864")
    PERMITS = ([4 * 10**9], [4 * 10**9 + 1, 2**32 + 1, HUGE], "to 4000000000")
    WINDOWS = (["31d"], ["745h", "3000d", f"{HUGE}d"], "31d|duration")
    RANGES = {
        "daemon.workers = @": ([1024], [1025, HUGE], "to 1024"),
        "clients.ipv4_prefix = @": ([8, 32], [0, 7, 33, 256 + 24], "from 8 to 32"),
        "clients.ipv6_prefix = @": ([16, 64], [0, 15, 65, 256 + 48], "from 16 to 64"),
        "limits.max_sources = @": SLOTS,
        "limits.max_principals = @": SLOTS,
        "limits.max_rule_counters = @": SLOTS,
        "limits.authenticated_per_minute = @": PERMITS,
        "limits.unauthenticated_per_minute = @": PERMITS,
        "override = [{ tier = 'a', per_minute = @ }]": PERMITS,
        "rule = [{ sliding = { limit = @, window = '1m' } }]": PERMITS,
        "rule = [{ quota = { limit = @, per = 'day' } }]": PERMITS,
        "rule = [{ concurrency = @ }]": PERMITS,
        "rule = [{ fixed = { limit = 1, window = '@' } }]": WINDOWS,
    }

    @pytest.mark.parametrize("text", RANGES, ids=lambda text: "-".join(re.findall(r"\w\w+", text)))
    def test_a_number_is_taken_to_the_end_of_its_range_and_no_further(self, config_error, text):
        inside, outside, cure = self.RANGES[text]
        for value in inside:
            assert config_error(text.replace("@", str(value))) is None
        for value in outside:
            assert re.search(
                f"limit.toml:1: .*({cure})", config_error(text.replace("@", str(value)))
            )

    @pytest.mark.parametrize("kind", ["fixed", "sliding"])
    def test_the_largest_limit_and_window_are_enforced_exactly(self, start_capped, kind):
        start_capped(
            ROOMY,
            "route = [{ name = 'half', path = '/half', cost = 2000000000 }]\n"
            f"rule = [{{ {kind} = {{ limit = 4000000000, window = '31d' }} }}]",
        )
        assert statuses(3, "/half") + statuses(1, "/one") == [200, 200, 429, 429]
        assert 31 * 86400 - 150 < int(get("/one").headers["Retry-After"]) <= 31 * 86400 * 61 / 60

    def test_1024_workers_share_one_limit(self, start_capped):
        daemon = start_capped({"daemon.workers": 1024}, mib=256)
        assert statuses(5) == [200] * 3 + [429] * 2 and daemon.status()["workers"] == 1024

    TABLES = {
        "route": '[[route]]\nname = "r{0}"\npath = "/p{0}"\n',
        "rule": '[[rule]]\nmatch.path = "/p{0}"\nfixed = {{ limit = 1, window = "1m" }}\n',
        "exemption": '[[exemption]]\nprincipal = "u{0}"\nreason = "test"\n',
    }

    def test_the_last_of_10000_routes_rules_and_exemptions_applies(self, start_capped):
        tables = "".join(each.format(n) for each in self.TABLES.values() for n in range(10_000))
        daemon = start_capped(ROOMY, tables + key_table("u9999"), mib=192)
        assert statuses(2, "/p9999") + statuses(2, "/p9999", key="u9999") == [200, 429, 200, 200]
        assert daemon.json("explain", "GET", "/p9999", "--source", "::1")["route"] == "r9999"

    @pytest.mark.parametrize("table", TABLES)
    def test_more_than_10000_of_a_table_are_refused(self, config_error, table):
        for count in (10_001, 100_000):
            text = "".join(map(self.TABLES[table].format, range(count)))
            assert f"limit.toml:30001: {table}: more than 10000" in config_error(text, mib=384)

    def test_a_file_of_128_mib_is_read_to_its_end(self, config_error):
        lines = 128 * 1024 - 1
        text = ("#" * 1023 + "\n") * lines + "last = 1".ljust(1024)
        assert f"limit.toml:{lines + 1}: unknown key" in config_error(text, mib=640)

    def test_a_larger_or_endless_file_is_refused(self, folder):
        with (folder / "large.toml").open("w") as file:
            file.truncate(128 * MIB + 1)
        for path in (folder / "large.toml", "/dev/zero"):
            result = run_capped_ctl("check", path, mib=640)
            assert result.returncode == 1 and "the limit of 128 MiB" in result.stderr
