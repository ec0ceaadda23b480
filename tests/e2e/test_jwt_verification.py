"""Verifying JWTs, and fetching the keys that sign them."""

import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization

from support.client import at_once, eventually, get
from support.daemon import key_table
from support.tokens import (
    EC,
    ISSUER,
    JWT,
    OTHER_RSA,
    RSA,
    SECRET,
    encoded,
    jwk,
    principal_of,
    token,
)


@pytest.mark.quick
class TestJwt:
    @pytest.mark.parametrize("keys", ["url", "file", "discovery"])
    def test_every_algorithm_verifies_with_keys_from_anywhere(self, start, issuer, folder, keys):
        (folder / "keys.json").write_text("\ufeff" + json.dumps({"keys": issuer.keys}))
        (folder / "secret").write_text(SECRET + "\r\n")
        secret = {"identity.jwt.secret_file": "../secret"}
        start(
            {
                **JWT,
                **{
                    "url": {"identity.jwt.jwks_url": ISSUER + "/keys", **secret},
                    "file": {"identity.jwt.jwks_file": "../keys.json", **secret},
                    "discovery": {},
                }[keys],
            }
        )
        for good in (
            token(),
            token(RSA, "PS256"),
            token(EC, "ES256", "ec"),
            token(aud=["x", "api"]),
        ):
            assert principal_of(good) == "jwt:u1"
        assert principal_of(token(SECRET, "HS256", "any")) == (
            None if keys == "discovery" else "jwt:u1"
        )

    def test_a_token_that_is_wrong_in_any_way_is_anonymous(self, start, issuer):
        start(JWT)
        header, claims, signature = token().split(".")
        public = RSA.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        confused = encoded(b'{"alg":"HS256","kid":"rsa"}') + "." + claims
        bad = {
            "issuer": token(iss="http://other"),
            "audience": token(aud="other"),
            "no audience": token(aud=None),
            "expired": token(exp=time.time() - 5),
            "no expiry": token(exp=None),
            "text expiry": token(exp="soon"),
            "early": token(nbf=time.time() + 120),
            "no subject": token(sub=None),
            "other key": token(OTHER_RSA),
            "algorithm not the key's": token(RSA, "RS256", "only-ps"),
            "another type's id": token(RSA, "RS256", "ec"),
            "none": encoded(b'{"alg":"none"}') + f".{claims}.",
            "public key as secret": confused
            + "."
            + encoded(hmac.digest(public, confused.encode(), "sha256")),
            "altered": f"{header}.{token(sub='admin').split('.')[1]}.{signature}",
            "short signature": token(RSA, "PS256").rpartition(".")[0] + ".AAAA",
            "junk": "a.b.c",
            "empty parts": "..",
            "header not an object": f"{encoded(b'[]')}.{claims}.{signature}",
        }
        assert {name: principal_of(each) for name, each in bad.items()} == dict.fromkeys(bad)

    def test_a_cached_token_ends_when_it_expires(self, start, issuer):
        start(JWT)
        expires = time.time() + 3
        short = token(exp=expires)
        assert principal_of(short) == "jwt:u1"
        time.sleep(expires - time.time() + 0.05)
        assert principal_of(short) is None

    def test_claims_are_configurable_and_stay_text(self, start, issuer):
        start(
            {
                **JWT,
                "identity.jwt.principal_claim": "email",
                "identity.jwt.tenant_claim": "org.id",
                "identity.jwt.tier_claim": "plan",
            },
            '[[override]]\ntier = "gold"\nper_minute = 77',
        )
        reply = get(
            headers={
                "Authorization": "Bearer "
                + token(email="a\r\nX-Evil: é", org={"id": 7}, plan="Gold")
            }
        )
        assert reply.upstream_header("X-Edgelimit-Principal") == ["jwt:a%0D%0AX-Evil: %C3%A9"]
        assert (
            reply.upstream_header("X-Edgelimit-Tenant"),
            reply.headers["X-RateLimit-Limit"],
        ) == (["7"], "77")

    def test_a_subject_shares_one_window_and_never_a_keys(self, start, issuer):
        daemon = start({**JWT, "limits.authenticated_per_minute": 3}, key_table("u1", exempt=True))
        bearers = [{"Authorization": "Bearer " + token(jti=str(n))} for n in range(4)]
        assert [get(headers=each).status for each in bearers] == [200, 200, 200, 429]
        assert daemon.json("explain", "GET", "/api/x", "--principal", "jwt:u1")["status"] == 429

    @pytest.mark.concurrent
    def test_a_new_key_is_fetched_at_once_but_unknown_ids_at_a_bounded_rate(self, start, issuer):
        start({**JWT, "identity.jwt.jwks_url": ISSUER + "/keys"})
        old = token()
        eventually(lambda: issuer.seen)
        time.sleep(0.3)
        assert principal_of(old) == "jwt:u1"
        issuer.keys = [jwk(OTHER_RSA, "new")]
        assert principal_of(token(OTHER_RSA, kid="new")) == "jwt:u1"
        assert principal_of(old) is None
        unknown = [token(kid=f"guess{n}") for n in range(40)]
        assert set(at_once(40, lambda n: principal_of(unknown[n]))) == {None}
        assert len(issuer.seen) <= 3

    def test_a_hung_key_url_keeps_the_old_keys_and_shows_in_status(self, start, issuer):
        daemon = start(
            {**JWT, "identity.jwt.jwks_url": ISSUER + "/keys", "identity.jwt.refresh": "1s"}
        )
        assert principal_of(token()) == "jwt:u1"
        working, issuer.routes["/keys"] = issuer.routes["/keys"], lambda _: time.sleep(5)
        assert "JWT keys" in eventually(lambda: daemon.status()["problems"])[0]
        assert principal_of(token(sub="u2")) == "jwt:u2"
        issuer.routes["/keys"] = working
        eventually(lambda: daemon.status()["health"] == "ok")
