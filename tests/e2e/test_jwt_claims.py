"""Which JWTs are accepted, whose they are, and what shows of the rest."""

import json
import re
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, ed448

from support.client import connect, eventually, get, head, read_reply
from support.process_limits import allow_many_descriptors
from support.tokens import ISSUER, JWT, OTHER_RSA, RSA, SECRET, encoded, jwk, principal_of, token

SECOND = "http://127.0.0.1:5301"
pytestmark = pytest.mark.usefixtures("issuer")


@pytest.mark.quick
def test_client_id_stands_in_for_a_missing_audience(start):
    start(JWT)
    assert principal_of(token(aud=None, client_id="api")) == "jwt:u1"
    assert principal_of(token(aud=None, client_id="other")) is None
    assert principal_of(token(aud="other", client_id="api")) is None


@pytest.mark.quick
@pytest.mark.parametrize(
    "curve, kind", [("Ed25519", ed25519.Ed25519PrivateKey), ("Ed448", ed448.Ed448PrivateKey)]
)
def test_eddsa_is_verified(start, issuer, curve, kind):
    key = kind.generate()
    raw = serialization.Encoding.Raw, serialization.PublicFormat.Raw
    point = key.public_key().public_bytes(*raw)
    issuer.keys = [
        {"kty": "OKP", "crv": curve, "kid": "short", "x": "AAAA"},
        {"kty": "OKP", "crv": curve, "kid": "ed", "x": encoded(point)},
    ]
    start(JWT)
    good = token(key, "EdDSA", "ed")
    assert principal_of(good) == "jwt:u1"
    unsigned = good.rpartition(".")[0]
    wrong = [token(kind.generate(), "EdDSA", "ed"), token(point, "HS256", "ed")]
    for each in [*wrong, unsigned + ".", unsigned + ".AAAA", unsigned + ".*"]:
        assert principal_of(each) is None


@pytest.mark.quick
def test_a_secret_verifies_every_hmac(start, folder):
    (folder / "secret").write_text(SECRET)
    start({**JWT, "identity.jwt.secret_file": "../secret"})
    for algorithm in ("HS256", "HS384", "HS512"):
        assert principal_of(token(SECRET, algorithm)) == "jwt:u1"
        assert principal_of(token(SECRET + "x", algorithm)) is None
        assert principal_of(token(SECRET, algorithm)[:-4]) is None


def test_a_start_slightly_ahead_is_forgiven_and_an_expiry_is_not(start):
    start(JWT)
    assert principal_of(token(nbf=time.time() + 20)) == "jwt:u1"
    assert principal_of(token(exp=time.time() - 1)) is None


@pytest.mark.quick
def test_each_issuer_has_its_own_keys_and_its_own_subjects(start, upstreams):
    documents = {
        "/keys": {"keys": [jwk(OTHER_RSA, "rsa")]},
        "/.well-known/openid-configuration": {"issuer": SECOND, "jwks_uri": SECOND + "/keys"},
    }
    upstreams(5301).routes = dict.fromkeys(
        documents, lambda handler: handler.reply(200, json.dumps(documents[handler.path]).encode())
    )
    start({**JWT, "identity.jwt.issuer": [ISSUER, SECOND]})
    assert principal_of(token()) == "jwt:u1"
    assert principal_of(token(OTHER_RSA, iss=SECOND)) == f"jwt:{SECOND}#u1"
    assert principal_of(token(sub=f"{SECOND}#u1")) == f"jwt:{ISSUER}#{SECOND}#u1"
    assert principal_of(token(RSA, iss=SECOND)) is None
    assert principal_of(token(OTHER_RSA)) is None


def test_keys_that_are_named_serve_every_issuer(start):
    start({**JWT, "identity.jwt.issuer": ["a", "b"], "identity.jwt.jwks_url": ISSUER + "/keys"})
    assert [principal_of(token(iss=each)) for each in "abc"] == ["jwt:u1", "jwt:b#u1", None]


def test_every_rejection_is_counted_by_its_reason(start):
    daemon = start({**JWT, "daemon.metrics": "127.0.0.1:9464"})
    assert principal_of(token()) == "jwt:u1"
    wrong = {
        "malformed": "a.b.c",
        "issuer": token(iss="http://other"),
        "audience": token(aud="other"),
        "no_expiry": token(exp=None),
        "expired": token(exp=time.time() - 5),
        "not_yet_valid": token(nbf=time.time() + 300),
        "no_principal": token(sub=None),
        "algorithm": token(RSA, "RS256", "ec"),
        "unknown_key": token(kid="other"),
        "signature": token(OTHER_RSA),
    }
    counts = {}
    for reason, each in wrong.items():
        assert principal_of(each) is None
        counts[reason] = 1
        assert daemon.status().get("rejected_tokens") == counts
    assert re.search(r"^tokens +rejected: .*1 not yet valid", daemon.ctl("status"), re.M)
    metrics = get("/metrics", port=9464).body.decode()
    found = re.findall(r'^edgelimit_rejected_tokens_total\{reason="(\w+)"\} (\d+)', metrics, re.M)
    assert {reason: int(count) for reason, count in found} == {**counts, "unchecked": 0}


@pytest.mark.parametrize(
    "claims, tier",
    [
        ({"https://app.example/claims": {"plan": "gold"}}, ["gold"]),
        ({"https://app.example/claims": {"plan": ["gold"]}}, ["gold"]),
        ({"https://app.example/claims.plan": ["gold"]}, ["gold"]),
        ({"https://app": {}, "https://app.example/claims": [{"plan": "gold"}]}, ["gold"]),
        ({"https://app.example/claims": {"plan": ["gold", "free"]}}, []),
    ],
)
def test_a_claim_is_found_under_a_url_and_in_an_array_of_one(start, claims, tier):
    start({**JWT, "identity.jwt.tier_claim": "https://app.example/claims.plan"})
    reply = get(headers={"Authorization": "Bearer " + token(**claims)})
    assert reply.upstream_header("X-Edgelimit-Principal") == ["jwt:u1"]
    assert reply.upstream_header("X-Edgelimit-Tier") == tier


def test_a_forger_soon_has_no_signature_checked_and_others_still_do(start, issuer):
    def public(key):
        numbers = key.public_key().public_numbers()
        point = {name: encoded(getattr(numbers, name).to_bytes(48, "big")) for name in "xy"}
        return {"kty": "EC", "crv": "P-384", **point}

    forger, *keys = (ec.generate_private_key(ec.SECP384R1()) for _ in range(65))
    issuer.keys = list(map(public, keys))
    daemon = start(JWT)
    known, forged = token(keys[0], "ES384"), token(forger, "ES384")
    assert principal_of(known) == "jwt:u1"
    assert {principal_of(forged) for _ in range(60)} == {None}
    assert daemon.status().get("rejected_tokens", {}).get("unchecked", 0) >= 30
    assert principal_of(known) == "jwt:u1"
    assert principal_of(token(keys[0], "ES384", sub="u2"), source="127.0.0.9") == "jwt:u2"


def test_one_source_cannot_take_every_place_in_the_wait_for_keys(daemons, upstream, issuer):
    """Every fetch hangs, and whatever has an unknown key id waits for it."""
    allow_many_descriptors()
    issuer.routes["/keys"] = lambda _: time.sleep(5)
    settings = {"identity.jwt.jwks_url": ISSUER + "/keys", "identity.jwt.refresh": "1s"}
    daemon = daemons({**JWT, **settings, "limits.unauthenticated_per_minute": 1}).start()
    junk = head(headers={"Authorization": "Bearer " + token(kid="junk")}, forwarded="192.0.2.7")
    callers = [connect("127.0.0.2", timeout=60) for _ in range(1100)]
    fetches = len(issuer.seen)
    eventually(lambda: len(issuer.seen) > fetches)
    for caller in callers:
        caller.sendall(junk)
    assert {read_reply(each).status for each in callers} <= {200, 429}
    assert re.search(r"wait for JWT keys.* 192\.0\.2\.7 ", daemon.problems())
