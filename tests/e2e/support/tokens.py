"""Signing keys, and the JWTs that tests make with them."""

import base64
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from support.client import get
from support.daemon import ROOMY

ISSUER = "http://127.0.0.1:5300"
RSA, OTHER_RSA = (rsa.generate_private_key(65537, 2048) for _ in range(2))
EC = ec.generate_private_key(ec.SECP256R1())
SECRET = "a shared secret of at least 32 bytes"
JWT = {**ROOMY, "identity.jwt.issuer": ISSUER, "identity.jwt.audience": "api"}
VERIFY = {**ROOMY, "identity.verify_url": ISSUER + "/userinfo"}


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwk(key, kid, **more):
    numbers = key.public_key().public_numbers()
    if key is EC:
        parts = {
            "kty": "EC",
            "crv": "P-256",
            **{name: encoded(getattr(numbers, name).to_bytes(32, "big")) for name in "xy"},
        }
    else:
        parts = {"kty": "RSA", "e": "AQAB", "n": encoded(numbers.n.to_bytes(256, "big"))}
    return {**parts, "kid": kid, **more}


def token(key=RSA, algorithm="RS256", kid="rsa", **claims):
    claims = {"iss": ISSUER, "aud": "api", "sub": "u1", "exp": time.time() + 600, **claims}
    return jwt.encode(
        {name: value for name, value in claims.items() if value is not None},
        key,
        algorithm,
        {"kid": kid},
    )


def principal_of(bearer=None, **request):
    if bearer:
        request["headers"] = {"Authorization": f"Bearer {bearer}"}
    return (get(**request).upstream_header("X-Edgelimit-Principal") or [None])[0]
