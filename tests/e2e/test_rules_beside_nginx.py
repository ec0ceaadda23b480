"""Leaky and concurrency rules agree with nginx's limit_req and limit_conn."""

import json
import random
import time

import pytest

from support.client import at_once, eventually, get, timed
from support.tables import rule


class TestBesideNginx:
    """The same seeded arrivals go to real nginx and to the shim, at the same moments."""

    # Arrivals are on a grid of 400 ms, and no permit returns within 100 ms of a grid point.
    CASES = {
        "no burst": ("limit_req zone=a;", ['leaky = { rate = "2/s" }']),
        "burst": ("limit_req zone=a burst=3;", ['leaky = { rate = "2/s", burst = 3 }']),
        "nodelay": (
            "limit_req zone=a burst=3 nodelay;",
            ['leaky = { rate = "2/s", burst = 3, nodelay = true }'],
        ),
        "delay": (
            "limit_req zone=a burst=5 delay=2;",
            ['leaky = { rate = "2/s", burst = 5, delay = 2 }'],
        ),
        "two limits": (
            "limit_req zone=a burst=4 delay=1; limit_req zone=b burst=5 delay=3;",
            [
                'leaky = { rate = "2/s", burst = 4, delay = 1 }',
                'leaky = { rate = "1/2s", burst = 5, delay = 3 }',
            ],
        ),
        "limit_conn": ("limit_conn c 2;", ["concurrency = 2"]),
        "dry run": (
            "limit_req zone=a burst=2; limit_req_dry_run on;",
            ['leaky = { rate = "2/s", burst = 2 }\ndry_run = true'],
        ),
    }

    @pytest.mark.alone
    @pytest.mark.parametrize("seed", [1, 2])
    def test_verdicts_and_waits_agree(self, start_with_rules, nginx, upstream, folder, seed):
        zones = "".join(
            f"limit_req_zone $uri zone={name}:1m rate={rate};"
            for name, rate in [("a", "2r/s"), ("b", "30r/m")]
        )
        cases = list(self.CASES.values())
        nginx(
            zones + "limit_conn_zone $uri zone=c:1m; limit_req_status 429; limit_conn_status 429;"
            "server { listen 8090; add_header X-Outcome $limit_req_status always;"
            + "".join(
                f"location /{n} {{ {directives} proxy_pass http://127.0.0.1:5200; }}"
                for n, (directives, _) in enumerate(cases)
            )
            + "}",
            8090,
        )
        start_with_rules(
            *(
                rule(f"{n}-{part}", f'match.path = "/{n}"', kind)
                for n, (_, kinds) in enumerate(cases)
                for part, kind in enumerate(kinds)
            ),
            **{"daemon.access_log": "../access.jsonl"},
        )
        seeded = random.Random(seed)
        arrivals = [
            (case, slot * 0.4, port)
            for case in range(len(cases))
            for slot in range(5)
            for _ in range(seeded.choice([1, 1, 2, 4]))
            for port in (8080, 8090)
        ]
        begin = time.monotonic() + 0.5

        def send(number):
            case, when, port = arrivals[number]
            time.sleep(max(begin + when - time.monotonic(), 0))
            reply, seconds = timed(lambda: get(f"/{case}?sleep=0.6", port=port))
            return reply.status, seconds, reply.headers["X-Outcome"]

        results = at_once(len(arrivals), send)

        def at(*arrival):
            return sorted(result[:2] for each, result in zip(arrivals, results) if each == arrival)

        for case, when in {each[:2] for each in arrivals}:
            ours, theirs = at(case, when, 8080), at(case, when, 8090)
            name = list(self.CASES)[case]
            assert [status for status, _ in ours] == [status for status, _ in theirs], (name, when)
            assert max(abs(a[1] - b[1]) for a, b in zip(ours, theirs)) < 0.1, (name, when)
        assert {status for status, _, _ in results} == {200, 429}

        def logged():
            lines = [
                json.loads(line) for line in (folder / "access.jsonl").read_text().splitlines()
            ]
            return len(lines) == len(arrivals) // 2 and lines

        assert sorted(
            line["outcome"] for line in eventually(logged) if line["path"] == "/6"
        ) == sorted(result[2] for each, result in zip(arrivals, results) if each[::2] == (6, 8090))
