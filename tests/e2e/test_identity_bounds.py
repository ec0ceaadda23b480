"""The bounds on keys, tokens and credential checks."""

import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from support.client import connect, eventually, head, read_reply
from support.daemon import ROOMY
from support.hook import ASKING, HOOKS, pipeline_checks
from support.tokens import ISSUER, JWT, RSA, SECRET, encoded, jwk, principal_of, token

pytestmark = pytest.mark.memory


class TestIdentity:
    HS256 = {**JWT, "identity.jwt.secret_file": "../secret"}

    def test_a_secret_needs_32_bytes(self, start_capped, daemons, folder):
        for size in (1, 31):
            (folder / "secret").write_text("s" * size)
            assert "shorter than 32 bytes" in daemons(self.HS256).fail_to_start()
        (folder / "secret").write_text("s" * 32)
        start_capped(self.HS256)
        assert principal_of(token("s" * 32, "HS256")) == "jwt:u1"

    def test_an_rsa_key_needs_2048_bits(self, start_capped, folder):
        keys = {bits: rsa.generate_private_key(65537, bits) for bits in (1024, 2040)} | {2048: RSA}
        listed = [
            jwk(key, str(bits), n=encoded(key.public_key().public_numbers().n.to_bytes(bits // 8)))
            for bits, key in keys.items()
        ]
        (folder / "keys.json").write_text(json.dumps({"keys": listed}))
        start_capped({**JWT, "identity.jwt.jwks_file": "../keys.json"})
        found = [principal_of(token(key, kid=str(bits))) for bits, key in keys.items()]
        assert found == [None, None, "jwt:u1"]

    def test_a_token_is_forgiven_leeway_and_no_more(self, start_capped, folder):
        (folder / "secret").write_text(SECRET)
        start_capped({**self.HS256, "identity.jwt.leeway": "5m"})
        for claim, sign in [("exp", -1), ("nbf", 1)]:
            found = [
                principal_of(token(SECRET, "HS256", **{claim: time.time() + sign * seconds}))
                for seconds in (280, 320, 1e300)
            ]
            assert found == ["jwt:u1", None, None], claim

    @pytest.mark.extra
    def test_tokens_beyond_the_131072_cached_verify_and_take_no_more_memory(
        self, start_capped, folder
    ):
        (folder / "secret").write_text(SECRET)
        daemon = start_capped({**self.HS256, **HOOKS, "daemon.workers": 1}, mib=160)
        claims = {"iss": ISSUER, "aud": "api", "sub": "u1", "exp": time.time() + 600}

        def bearer(number):
            parts = ({"alg": "HS256"}, {**claims, "jti": number})
            signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
            signature = hmac.digest(SECRET.encode(), signed.encode(), "sha256")
            return {"Authorization": f"Bearer {signed}.{encoded(signature)}"}

        sizes = [daemon.memory()]
        for numbers in (range(131_000), range(131_000, 400_000)):
            assert pipeline_checks(map(bearer, numbers)).count(b"jwt:u1") == len(numbers)
            sizes.append(daemon.memory())
        assert sizes[2] - sizes[1] < (sizes[1] - sizes[0]) / 4

    def test_256_checks_of_a_source_run_at_once_and_the_rest_wait(
        self, start_capped, hung_route, upstream
    ):
        start_capped(
            {
                **ROOMY,
                **HOOKS,
                "identity.verify_url": "http://127.0.0.1:5200/hung",
                "identity.verify_timeout": "1m",
                "identity.verify_per_minute": 10_000,
            }
        )
        callers = [connect(port=8081, timeout=60) for _ in range(1000)]
        for number, caller in enumerate(callers):
            caller.sendall(head("/check", headers=ASKING, key=f"k{number}"))
        eventually(lambda: len(upstream.seen) >= 256, 30)
        time.sleep(0.5)
        assert len(upstream.seen) == 256
        hung_route.set()
        assert {read_reply(each).headers["X-Edgelimit-Principal"] for each in callers} == {"app:u"}

    def test_a_wrong_credential_is_asked_about_again_only_after_5_seconds(
        self, start_capped, upstream
    ):
        upstream.routes["/who"] = lambda handler: handler.reply(401)
        start_capped({**ROOMY, **HOOKS, "identity.verify_url": "http://127.0.0.1:5200/who"})
        eventually(
            lambda: pipeline_checks([{"X-API-Key": "wrong"}]) and len(upstream.seen) == 2, 30
        )
        assert upstream.seen[1][2] - upstream.seen[0][2] >= 4.99
