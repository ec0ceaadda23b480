"""Who may call the hooks."""

import pytest

from support.client import ask, connect
from support.hook import ASKING, HOOKS
from support.rpc import CHECK, call, field
from support.wire import A, EDGE


def test_only_loopback_and_listed_callers_may_ask(start, wire):
    remote = {**HOOKS, "hook.listen": "0.0.0.0:8081", "hook.grpc_listen": "0.0.0.0:8082"}
    daemon = start(remote)
    message = field(1, "203.0.113.9") + field(3, "/api/x")
    assert ask(wire.connect(A, 8081), "/check", headers=ASKING).status == 403
    with pytest.raises(ConnectionError, match="hook.allow"):
        call(CHECK, message, f"{EDGE}:8082")
    assert daemon.rows("dump", "sources") == []
    daemon.reload({**remote, "hook.allow": ["198.51.100.0/24"]})
    assert ask(wire.connect(A, 8081), "/check", headers=ASKING).status == 200
    assert call(CHECK, message, f"{EDGE}:8082")[2] == [200]


def test_mutual_tls_admits_callers_by_certificate(start, authority):
    cert, key = authority.localhost()
    start(
        {**HOOKS, "hook.tls.cert": cert, "hook.tls.key": key, "hook.tls.client_ca": authority.cert}
    )
    identity = authority.issue("proxy")
    assert (
        ask(
            connect(port=8081, tls=authority.client_context(identity)), "/check", headers=ASKING
        ).status
        == 200
    )
    with pytest.raises(OSError):
        ask(connect(port=8081, tls=authority.client_context()), "/check", headers=ASKING)
    message = field(1, "203.0.113.9") + field(3, "/api/x")
    assert call(CHECK, message, "localhost:8082", authority.cert, *reversed(identity))[2] == [200]
    with pytest.raises(ConnectionError):
        call(CHECK, message, "localhost:8082", authority.cert)
