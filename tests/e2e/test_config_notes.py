"""What `reload`, `rollback`, `check` and `status` say about a configuration."""

import pytest

from support.client import statuses
from support.daemon import edgelimitctl, key_table

RULE = key_table("k") + (
    '[[rule]]\nname = "exports"\nmatch.path = "/x"\nfixed = { limit = 1, window = "1h" }\n'
)


@pytest.mark.quick
def test_a_reload_and_a_rollback_say_whose_allowance_starts_afresh(start):
    daemon = start({}, RULE)
    assert statuses(2, "/x") == [200, 429]
    assert "fresh" not in daemon.reload({"limits.slow_after": 5}, RULE)

    receipt = daemon.reload({}, RULE + 'key = ["source"]')
    assert 'all principals start with a fresh allowance under "exports": the key changed' in receipt
    assert statuses(1, "/x") == [429] and statuses(1, "/x", key="k") == [429]
    assert 'all principals start with a fresh allowance under "exports"' in daemon.ctl("rollback")
    assert statuses(2, "/x", key="k") == [200, 429]

    receipt = daemon.reload({"clients.ipv4_prefix": 24}, RULE)
    assert "anonymous clients on IPv4 start with a fresh allowance" in receipt
    assert statuses(2, "/x") == [200, 429] and statuses(1, "/x", key="k") == [429]


def test_a_rule_that_cannot_be_enforced_is_a_problem_until_it_is_gone(start):
    hook = {"hook.listen": ["127.0.0.1:8081"]}
    daemon = start(hook, RULE + 'count = "failures"')
    (problem,) = daemon.status()["problems"]
    result = edgelimitctl("check", daemon.config)
    assert "exports" in problem and result.returncode == 1 and problem in result.stdout
    daemon.reload(hook, RULE)
    assert daemon.status()["health"] == "ok" and edgelimitctl("check", daemon.config).returncode == 0


def test_a_new_redis_password_is_said_to_wait_for_a_restart(start):
    url = "redis://:{}@127.0.0.1:6379".format
    daemon = start({"fleet.redis": url("old-password")})
    assert "restart" not in daemon.ctl("reload")
    receipt = daemon.reload({"fleet.redis": url("new-password")})
    assert "fleet.redis has changed, and takes effect at the next restart" in receipt
    assert daemon.status()["waiting_for_restart"] == ["fleet.redis"]
    assert "-password" not in receipt + daemon.log


def test_a_setting_that_waits_for_a_restart_keeps_its_origin(start):
    daemon = start({"fleet.name": "one"})
    daemon.reload({"fleet.node": "two"})
    rows = [daemon.json("get", key) for key in ("fleet.name", "fleet.node")]
    assert [(row["value"], row["origin"]) for row in rows] == [("one", "file"), ("", "default")]
