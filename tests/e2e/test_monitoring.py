"""Metrics against a real Prometheus, and the access log against a real logrotate."""

import json
import os
import re
import subprocess
from urllib.parse import quote

import pytest

from support.client import connect, eventually, get, head, statuses
from support.daemon import ROOMY, ROOT, key_table
from support.metrics import METRICS
from support.wire import A, GUARDED

MONITORING = ROOT / "tools/monitoring"


def log_lines(path, count):
    def complete():
        lines = path.read_text("ascii").splitlines() if path.exists() else []
        return len(lines) >= count and [json.loads(line) for line in lines]

    return eventually(complete)


@pytest.mark.quick
def test_metrics_count_by_rule_and_name_no_client(start):
    start(
        METRICS,
        key_table("billing", tenant="acme", tier="gold") + '[[route]]\nname = "all"\npath = "/api"',
    )
    statuses(5, key="billing"), statuses(1, forwarded="198.51.100.7"), get("/api/v1/health")
    text = get("/metrics", port=9464).body.decode()
    for line in (
        'requests_total{rule="default-authenticated",route="all",tier="gold",outcome="PASSED"} 3',
        'requests_total{rule="default-authenticated",route="all",tier="gold",outcome="REJECTED"} 2',
        'exemptions_total{by="path"} 1',
        'request_duration_seconds_count{outcome="PASSED"} 5',
        'table_used{table="principals"} 1',
    ):
        assert f"edgelimit_{line}\n" in text
    assert not re.search(r"billing|acme|198\.51|127\.0", text)
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr


def test_readiness_ends_when_draining_begins(start, upstream):
    daemon = start(METRICS)
    assert get("/readyz", port=9464).status == 200
    with connect() as busy:
        busy.sendall(head("/x?sleep=20"))
        eventually(lambda: upstream.seen)
        daemon.process.terminate()
        eventually(lambda: get("/readyz", port=9464).status == 503)
        assert get("/livez", port=9464).status == 200


def test_every_dashboard_and_alert_query_returns_data_under_load(start, spawn, wire, folder):
    start({**METRICS, **GUARDED}, key_table("k1"))
    subprocess.run(
        ["promtool", "check", "rules", "--lint-fatal", MONITORING / "alerts.yaml"],
        check=True,
        capture_output=True,
    )
    (folder / "prometheus.yml").write_text(
        json.dumps(
            {
                "global": {"scrape_interval": "500ms"},
                "rule_files": [str(MONITORING / "alerts.yaml")],
                "scrape_configs": [
                    {"job_name": "edgelimit", "static_configs": [{"targets": ["127.0.0.1:9464"]}]}
                ],
            }
        )
    )
    spawn(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        port=9090,
        stderr=subprocess.DEVNULL,
    )
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    eventually(lambda: get("/-/ready", port=9090).status == 200, 30)
    alerts = get("/api/v1/rules", port=9090).json["data"]["groups"][0]["rules"]
    # Without its threshold, an alert's expression shows whether its series exist.
    queries += [re.sub(r" (>|==) [\d.]+$", "", alert["query"]) for alert in alerts]
    assert len(queries) > 20

    def all_have_data():
        statuses(2, key="k1"), get("/free"), wire.send_syns(A, 300)
        queries[:] = [
            query
            for query in queries
            if all(
                each["value"][1] == "NaN"
                for each in get("/api/v1/query?query=" + quote(query), port=9090).json["data"][
                    "result"
                ]
            )
        ]
        return not queries

    eventually(all_have_data, 40)


@pytest.mark.quick
def test_the_access_log_says_whose_429_it_was_and_keeps_text_as_text(start):
    daemon = start({"daemon.access_log": "access.jsonl", "daemon.workers": 1}, key_table("k1"))
    get('/api/"\\\xff?secret=1&status=429', key="k1"), statuses(3)
    refusal = get()
    first, *_, last = log_lines(daemon.folder / "access.jsonl", 5)
    assert {
        "source": "127.0.0.1",
        "principal": "k1",
        "method": "GET",
        "path": '/api/"\\%FF',
        "status": 429,
        "upstream_status": 429,
        "refused_by": "upstream",
        "outcome": "PASSED",
    }.items() <= first.items()
    assert {
        "request_id": refusal.headers["X-Request-ID"],
        "upstream_status": None,
        "refused_by": "edgelimit",
        "rule": "default-unauthenticated",
        "outcome": "REJECTED",
    }.items() <= last.items()
    assert (
        re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", last["time"])
        and last["duration_us"] >= 0
    )


@pytest.mark.parametrize("how", ["create", "copytruncate"])
def test_the_access_log_survives_logrotate(start, folder, how):
    log = start({**ROOMY, "daemon.access_log": "access.jsonl"}).folder / "access.jsonl"
    get("/before")
    log_lines(log, 1)
    (folder / "rotate.conf").write_text(f"{log} {{\nrotate 1\n{how}\n}}")
    subprocess.run(
        ["logrotate", "--force", "--state", folder / "state", folder / "rotate.conf"], check=True
    )
    get("/after")
    assert [line["path"] for line in log_lines(log, 1)] == ["/after"]


def test_a_log_that_nobody_reads_stalls_no_request_and_counts_its_losses(start, folder):
    os.mkfifo(folder / "pipe")
    reader = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    daemon = start({**ROOMY, **METRICS, "daemon.access_log": "../pipe"})
    assert statuses(100, "/" + "a" * 4000) == [200] * 100
    eventually(
        lambda: "edgelimit_access_log_lost_total 0\n"
        not in get("/metrics", port=9464).body.decode()
    )
    eventually(lambda: any("access log" in problem for problem in daemon.status()["problems"]))
    os.close(reader)
