"""The default policy, through the shim and through real proxies that use the shipped snippets."""

import datetime
import time

import pytest

from support.client import at_once, get, statuses
from support.daemon import FOURTH_REFUSED, key_table
from support.front import FRONT, start_front


@pytest.fixture(params=["shim", "nginx", "caddy", pytest.param("traefik", marks=pytest.mark.extra)])
def front_end(request):
    return request.param


@pytest.fixture
def serve(front_end, daemons, upstream, request):
    def start(settings=None, tables="", environment=None):
        daemon = daemons({**(FRONT if front_end != "shim" else {}), **(settings or {})}, tables)
        daemon.environment = environment or {}
        daemon.start()
        if front_end != "shim":
            start_front(front_end, request)
        return daemon

    return start


@pytest.mark.quick
def test_the_defaults_are_30_anonymous_and_300_for_a_principal(serve):
    serve(
        {"limits.authenticated_per_minute": None, "limits.unauthenticated_per_minute": None},
        key_table("k1"),
    )
    assert statuses(31) == [200] * 30 + [429]
    assert statuses(301, key="k1") == [200] * 300 + [429]


def test_a_refusal_is_exactly_as_promised(serve, upstream):
    serve()
    statuses(3)
    refusal = get()
    body = refusal.json
    sent = datetime.datetime.strptime(body.pop("timestamp") + "+0000", "%Y-%m-%dT%H:%M:%SZ%z")
    assert body == {
        "code": "TOO_MANY_REQUESTS",
        "details": None,
        "validationErrors": None,
        "message": "Too many requests. Please retry after the indicated delay.",
    }
    assert abs(sent.timestamp() - time.time()) < 5
    assert refusal.headers.get_all("Content-Type") == ["application/json"]
    assert refusal.headers["Cache-Control"] == "no-store"
    assert 55 <= int(refusal.headers["Retry-After"]) <= 60
    assert not [
        name for name in refusal.headers if name.lower().startswith(("x-ratelimit", "x-edgelimit"))
    ]
    assert len(upstream.seen) == 3


def test_the_problem_format_is_rfc_9457(serve):
    serve({"responses.format": "problem"})
    statuses(3)
    refusal = get()
    assert refusal.headers.get_all("Content-Type") == ["application/problem+json"]
    assert (refusal.json["status"], refusal.json["title"]) == (429, "Too Many Requests")


def test_only_paths_under_api_are_limited_and_health_is_not(serve):
    serve()
    statuses(3)
    free = [
        "/",
        "/apix",
        "/static/api",
        "/api/v1/health",
        "/API/v2/Health/ready",
        "/api/v1/health?x",
    ]
    counted = [
        "/api",
        "/api/health",
        "/api/v1/healthreport",
        "/api/v1/health/../users",
        "/api//login",
        "/API/Login",
        "/%61pi/login",
        "/api/login/",
        "/x/../api/y",
        "/api;v=1/y",
        "/api/v1/health/%2e%2e/users",
    ]
    assert {path: get(path).status for path in free} == dict.fromkeys(free, 200)
    assert {path: get(path).status for path in counted} == dict.fromkeys(counted, 429)


def test_principals_get_their_limit_in_headers(serve, front_end):
    serve(tables=key_table("k1"))
    replies = [get(key="k1") for _ in range(4)]
    assert [reply.status for reply in replies] == FOURTH_REFUSED
    # Traefik cannot copy the hook's headers to an admitted response.
    shown = list(zip(replies, "2100"))[3 if front_end == "traefik" else 0 :]
    for reply, remaining in shown:
        assert reply.headers.get_all("X-RateLimit-Limit") == ["3"]
        assert reply.headers["X-RateLimit-Remaining"] == remaining
        assert 55 <= int(reply.headers["X-RateLimit-Reset"]) <= 60
    assert "X-RateLimit-Limit" not in get().headers


def test_wrong_expired_and_revoked_keys_are_anonymous(serve):
    daemon = serve(
        tables=key_table("old", expires="2020-01-01") + key_table("gone") + key_table("k1")
    )
    daemon.ctl("key", "revoke", "gone")
    assert [
        get(key=key).status for key in ("made-up", "old", "gone", "K1")
    ] == FOURTH_REFUSED
    assert get(key="k1").status == 200


def test_every_spelling_of_a_bearer_key_is_one_principal(serve):
    serve(tables=key_table("k1") + key_table("k2"))
    spellings = ["Bearer k1", "bearer k1", "Bearer  k1", "BEARER k1"]
    assert [
        get(headers={"Authorization": each}).status for each in spellings
    ] == FOURTH_REFUSED


def test_junk_or_another_key_beside_a_spent_one_does_not_escape_its_limit(serve):
    serve(tables=key_table("k1") + key_table("k2"))
    bearer = {"Authorization": "Bearer k1"}
    beside_junk = get(key="made-up", headers=bearer)
    assert beside_junk.upstream_header("X-Edgelimit-Principal") == ["k1"]
    assert statuses(3, key="k1") == [200, 200, 429]
    assert [get(key=key, headers=bearer).status for key in ("made-up", "k2")] == [429, 429]
    assert get(key="k1", headers={"X-API-Key": "k1"}).status == 429
    assert get(key="k1", headers={"X-API-Key": "made-up"}).status == 429


def test_clients_are_independent(serve):
    serve(tables="".join(key_table(f"k{n}") for n in range(15)))
    assert statuses(4) == FOURTH_REFUSED
    assert statuses(4, source="127.0.0.9") == FOURTH_REFUSED
    assert {get(key=f"k{n}").status for n in list(range(15)) * 2} == {200}


def test_the_infrastructure_key_is_never_limited_but_is_counted(serve):
    daemon = serve(environment={"JIM_INFRASTRUCTURE_API_KEY": "infra-secret"})
    assert statuses(10, key="infra-secret") == [200] * 10
    assert daemon.status()["requests"]["exempt"] == 10


@pytest.mark.quick
@pytest.mark.concurrent
@pytest.mark.parametrize("key", [None, "k1"])
def test_a_limit_of_ten_admits_exactly_ten_of_a_hundred_at_once(serve, upstream, key):
    serve(
        {
            "daemon.workers": 4,
            "limits.authenticated_per_minute": 10,
            "limits.unauthenticated_per_minute": 10,
        },
        key_table("k1"),
    )
    assert sorted(at_once(100, lambda _: get(key=key).status)) == [200] * 10 + [429] * 90
    assert len(upstream.seen) == 10


def test_a_clients_own_headers_change_neither_its_source_path_nor_principal(serve, front_end):
    serve()
    identity = {"X-Edgelimit-Principal": "admin", "X-Edgelimit-Tenant": "acme"}
    if front_end == "nginx":
        # nginx cannot remove them.
        assert get(headers=identity).status == 400
        identity = {}

    def forge(number):
        return get(
            headers={
                "X-Forwarded-For": f"198.51.100.{number}",
                "X-Real-IP": f"198.51.100.{number}",
                "X-Forwarded-Uri": "/api/v1/health",
                "X-Forwarded-Method": "OPTIONS",
                "X-Original-URI": "/",
                **identity,
                "Connection": "X-Forwarded-For, X-Forwarded-Uri",
            }
        )

    replies = [forge(number) for number in range(4)]
    assert [reply.status for reply in replies] == FOURTH_REFUSED
    assert replies[0].upstream_header("X-Edgelimit-Principal") == []
    assert replies[0].upstream_header("X-Edgelimit-Tenant") == []


def test_settings_apply_to_the_next_request_and_keep_what_was_spent(serve):
    daemon = serve(tables=key_table("k1"))
    assert statuses(4) == statuses(4, key="k1") == FOURTH_REFUSED
    daemon.ctl("set", "limits.unauthenticated_per_minute", 5)
    daemon.ctl("set", "Security.RateLimiting.AuthenticatedRequestsPerMinute", 4)
    assert (statuses(3), statuses(2, key="k1")) == ([200, 200, 429], [200, 429])
    daemon.ctl("set", "Security.RateLimiting.Enabled", "false")
    assert statuses(3) == [200] * 3
    daemon.ctl("unset", "limits.enabled")
    assert get().status == 429


def test_preflights_have_a_window_of_their_own(serve):
    serve({"responses.cors_origins": ["https://app.example"]})
    origin = {"Origin": "https://app.example"}
    preflight = {**origin, "Access-Control-Request-Method": "GET"}
    for _ in range(3):
        assert (get(method="OPTIONS", headers=preflight).status, get(headers=origin).status) == (
            200,
            200,
        )
    assert get(method="OPTIONS", headers=preflight).status == 429
    refusal = get(headers=origin)
    assert refusal.headers["Access-Control-Allow-Origin"] == "https://app.example"
    assert "Retry-After" in refusal.headers["Access-Control-Expose-Headers"]
    assert (
        "Access-Control-Allow-Origin"
        not in get(headers={"Origin": "https://other.example"}).headers
    )


def test_the_applications_own_statuses_and_bodies_pass_untouched(serve):
    serve()
    for status in (403, 429):
        reply = get(f"/api/x?status={status}", "POST", body=b"x" * 200_000)
        assert (reply.status, reply.json["length"]) == (status, 200_000)
        assert "Retry-After" not in reply.headers


def test_a_denied_source_gets_403_through_a_proxy(serve, front_end):
    serve({"clients.deny": ["127.0.0.66"]})
    reply = get(forwarded="127.0.0.66") if front_end == "shim" else get(source="127.0.0.66")
    assert (reply.status, reply.json["code"]) == (403, "FORBIDDEN")
