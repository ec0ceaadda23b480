"""Reading the daemon's Prometheus metrics."""

import re

from support.client import get

METRICS = {"daemon.metrics": "127.0.0.1:9464"}


def metric(name):
    text = get("/metrics", port=9464).body.decode()
    return int(re.search(rf"^edgelimit_{re.escape(name)} (\d+)$", text, re.M)[1])
