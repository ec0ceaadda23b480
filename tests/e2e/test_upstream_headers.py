"""The forwarding and identity headers that the upstream gets."""

import pytest

from support.client import PROXY, get, statuses
from support.daemon import key_table

pytestmark = pytest.mark.quick


def test_an_untrusted_peers_forwarding_and_identity_headers_are_replaced(start):
    start(tables=key_table("k1", tenant="acme"))
    forged = [
        "X-Forwarded-For",
        "X-Forwarded-Proto",
        "X-Forwarded-Host",
        "X-Forwarded-Prefix",
        "Forwarded",
        "X-Real-IP",
        "X-Request-ID",
        "X-Edgelimit-Principal",
        "X_Edgelimit_Principal",
        "X_Forwarded_For",
    ]
    reply = get(
        "/api//A%2fb?q=%20", key="k1", headers=dict.fromkeys(forged, "forged"), source="127.0.0.9"
    )
    assert "forged" not in reply.body.decode()
    assert reply.json["target"] == "/api//A%2fb?q=%20"
    expected = {
        "X-Forwarded-For": "127.0.0.9",
        "X-Forwarded-Proto": "http",
        "X-Forwarded-Host": "api.test",
        "Host": "api.test",
        "X-Edgelimit-Principal": "k1",
        "X-Edgelimit-Tenant": "acme",
    }
    assert {name: reply.upstream_header(name) for name in expected} == {
        k: [v] for k, v in expected.items()
    }
    assert len(reply.upstream_header("X-Request-ID")[0]) == 32


def test_a_trusted_proxys_headers_are_kept_but_not_its_word_on_identity(start):
    start()
    reply = get(
        forwarded="198.51.100.7",
        headers={
            "X-Forwarded-Proto": "https",
            "X-Request-ID": "abc-1",
            "X-Edgelimit-Principal": "admin",
        },
    )
    assert reply.upstream_header("X-Forwarded-For") == [f"198.51.100.7, {PROXY}"]
    assert reply.upstream_header("X-Forwarded-Proto") == ["https"]
    assert reply.upstream_header("X-Request-ID") == ["abc-1"]
    assert reply.upstream_header("X-Edgelimit-Principal") == []


def test_a_credential_that_connection_names_does_not_make_a_principal_the_upstream_cannot_see(
    start,
):
    start(tables=key_table("k1"))
    reply = get(key="k1", headers={"Connection": "X-API-Key"})
    assert bool(reply.upstream_header("X-API-Key")) == bool(
        reply.upstream_header("X-Edgelimit-Principal")
    )


def test_rules_see_the_host_that_stands_in_for_an_empty_one(start):
    start(tables='[[rule]]\nmatch.host = "127.0.0.1"\nfixed = { limit = 1, window = "1m" }')
    assert statuses(2, headers={"Host": ""}) == [200, 429]
