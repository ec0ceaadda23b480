"""Rules that count only failures: beside parallel successes, and through hooks."""

import pytest

from support.client import at_once, eventually, get, statuses
from support.daemon import ROOMY, edgelimitctl
from support.hook import check
from support.rpc import CHECK, call, field

SIGN_IN = '[[rule]]\nname = "sign-in"\ncount = "failures"\nsliding = { limit = 10, window = "15m" }\n'


@pytest.mark.quick
@pytest.mark.concurrent
def test_parallel_successes_all_pass_and_parallel_guesses_stop_at_the_limit(start, upstream):
    start(ROOMY, SIGN_IN)
    assert at_once(16, lambda _: get("/login?sleep=0.5").status) == [200] * 16
    guesses = at_once(16, lambda _: get("/login?status=401&sleep=0.5"))
    assert sorted(each.status for each in guesses) == [401] * 10 + [429] * 6
    assert len(upstream.seen) == 16 + 10
    waits = [int(each.headers["Retry-After"]) for each in guesses if each.status == 429]
    assert 880 <= min(waits) and max(waits) <= 900


@pytest.mark.quick
def test_hooks_refuse_a_counter_that_was_spent_through_the_shim(start):
    start({**ROOMY, "hook.listen": "127.0.0.1:8081", "hook.grpc_listen": "127.0.0.1:8082"}, SIGN_IN)
    assert [check().status for _ in range(20)] == [200] * 20
    assert statuses(11, "/login?status=401", forwarded="198.51.100.7") == [401] * 10 + [429]
    refusal = check()
    assert refusal.status == 429 and int(refusal.headers["Retry-After"]) >= 880
    assert call(CHECK, field(1, "198.51.100.7") + field(3, "/login"))[2] == [429]
    assert check(X_Forwarded_For="198.51.100.8").status == 200


def test_a_rule_that_a_hook_cannot_count_is_a_problem_in_check_and_status(start):
    daemon = start({"hook.listen": "127.0.0.1:8081"}, SIGN_IN)
    (problem,) = eventually(lambda: daemon.status()["problems"], 3)
    assert "sign-in" in problem and "hook" in problem
    checked = edgelimitctl("check", daemon.config)
    assert checked.returncode == 1 and problem in checked.stdout + checked.stderr
