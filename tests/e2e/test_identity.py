"""JWTs, the application's verify URL, and key files."""

import base64
import hmac
import json
import socket
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

import netns
from support.client import at_once, eventually, get, statuses
from support.daemon import ROOMY, key_table

ISSUER = "http://127.0.0.1:5300"
RSA, OTHER_RSA = (rsa.generate_private_key(65537, 2048) for _ in range(2))
EC = ec.generate_private_key(ec.SECP256R1())
SECRET = "a shared secret of at least 32 bytes"
JWT = {**ROOMY, "identity.jwt.issuer": ISSUER, "identity.jwt.audience": "api"}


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


@pytest.fixture
def issuer(upstreams):
    server = upstreams(5300)
    server.keys = [jwk(RSA, "rsa"), jwk(EC, "ec"), jwk(RSA, "only-ps", alg="PS256")]
    server.routes["/keys"] = lambda handler: handler.reply(
        200, json.dumps({"keys": server.keys}).encode()
    )
    server.routes["/.well-known/openid-configuration"] = lambda handler: handler.reply(
        200, json.dumps({"issuer": ISSUER, "jwks_uri": ISSUER + "/keys"}).encode()
    )
    return server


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


@pytest.fixture
def application(upstreams):
    server = upstreams(5300)
    server.valid = {"good": "u1", "other": "u2", "Bearer tok": "u3", "session=s1": "u4"}
    server.delay = 0

    def userinfo(handler):
        time.sleep(server.delay)
        user = server.valid.get(
            next(filter(None, map(handler.headers.get, ("X-API-Key", "Authorization", "Cookie"))))
        )
        handler.reply(
            200 if user else 401,
            json.dumps({"userId": user, "tenant": "acme"}).encode(),
            [("X-User", f"h-{user}")],
        )

    server.routes["/userinfo"] = userinfo
    return server


VERIFY = {**ROOMY, "identity.verify_url": ISSUER + "/userinfo"}


@pytest.mark.quick
class TestVerifyUrl:
    def test_each_credential_is_checked_once(self, start, application):
        start({**VERIFY, "identity.verify_cookies": ["session"]})
        for number in range(3):
            assert principal_of(key="good") == "app:u1"
            assert principal_of("tok") == "app:u3"
            assert principal_of(headers={"Cookie": f"theme={number}; session=s1"}) == "app:u4"
            assert principal_of(key="wrong") is None
            assert principal_of(headers={"Cookie": "theme=dark"}) is None
        assert len(application.seen) == 4

    def test_the_principal_can_come_from_a_header(self, start, application):
        start({**VERIFY, "identity.verify_principal_header": "x-user"})
        assert principal_of(key="good") == "app:h-u1"

    def test_a_url_that_says_yes_to_anything_makes_no_principals(self, start, application):
        application.routes["/userinfo"] = lambda handler: handler.reply(
            200, b"<html>Sign in</html>"
        )
        daemon = start(VERIFY)
        assert principal_of(key="anything") is None
        assert "names no principal" in daemon.status()["problems"][0]

    @pytest.mark.concurrent
    def test_concurrent_checks_of_one_credential_share_a_call(self, start, application):
        application.delay = 0.5
        start(VERIFY)
        assert set(at_once(30, lambda _: principal_of(key="good"))) == {"app:u1"}
        assert len(application.seen) == 1

    def test_guessing_has_a_budget_that_valid_keys_do_not_need(self, start, application):
        start(
            {
                **VERIFY,
                "limits.unauthenticated_per_minute": 3,
                "identity.verify_per_minute": 6,
                "identity.verify_cache": "100ms",
            }
        )
        assert [get(key=f"guess{n}").status for n in range(4)] == [200, 200, 200, 429]
        assert principal_of(key="good") == "app:u1"
        assert {get(key=f"more{n}").status for n in range(50)} == {429}
        assert len(application.seen) == 7
        time.sleep(0.15)
        assert principal_of(key="good") == "app:u1"
        assert principal_of(key="other", source="127.0.0.9") == "app:u2"

    def test_more_new_valid_keys_than_the_budget_all_pass_from_one_address(
        self, start, application
    ):
        application.valid = {f"key{n}": f"u{n}" for n in range(20)}
        application.delay = 0.05
        start({**VERIFY, "identity.verify_per_minute": 5, "identity.verify_timeout": "5s"})
        assert at_once(20, lambda n: principal_of(key=f"key{n}")) == [
            f"app:u{n}" for n in range(20)
        ]

    def test_a_refused_principal_cannot_flood_the_url_with_new_credentials(
        self, start, application
    ):
        application.valid = {f"key{n}": "u1" for n in range(40)}
        start({**VERIFY, "limits.authenticated_per_minute": 2, "identity.verify_per_minute": 5})
        for number in range(40):
            get(key=f"key{number}")
        assert len(application.seen) == 2 + 5

    def test_a_cookie_that_comes_twice_is_checked_once(self, start, application):
        start({**VERIFY, "identity.verify_cookies": ["session"]})
        assert principal_of(headers={"Cookie": "session=s1; session=s1"}) == "app:u4"
        assert len(application.seen) == 1

    def test_a_credential_that_the_application_withdraws_ends_with_the_cache(
        self, start, application
    ):
        start({**VERIFY, "identity.verify_cache": "200ms"})
        assert principal_of(key="good") == "app:u1"
        application.valid = {}
        time.sleep(0.25)
        assert principal_of(key="good") is None

    @pytest.mark.parametrize("outage", ["hung", "gone"])
    def test_while_the_url_is_down_known_credentials_last_a_while(self, start, application, outage):
        daemon = start(
            {
                **VERIFY,
                "identity.verify_cache": "200ms",
                "identity.verify_grace": "4s",
                "identity.verify_timeout": "500ms",
            }
        )
        assert principal_of(key="good") == "app:u1"
        application.delay = 5
        if outage == "gone":
            application.stop()
        time.sleep(0.25)
        assert (principal_of(key="good"), principal_of(key="other")) == ("app:u1", None)
        assert "verify URL" in daemon.status()["problems"][0]
        eventually(lambda: principal_of(key="good") is None)


def test_two_keys_can_share_a_principal(start):
    start(tables=key_table("old") + key_table("new", principal="old"))
    assert statuses(2, key="old") + statuses(2, key="new") == [200, 200, 200, 429]


def test_a_keys_file_holds_a_hundred_thousand(start, folder):
    (folder / "keys.toml").write_text("".join(key_table(f"k{n}") for n in range(100_000)))
    start({"identity.keys_file": "../keys.toml"})
    assert (principal_of(key="k0"), principal_of(key="k99999")) == ("k0", "k99999")


@pytest.fixture
def silent_dns(folder):
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:1\n")
    netns.run(f"mount --bind {folder}/resolv.conf /etc/resolv.conf")
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        yield
    netns.run("umount /etc/resolv.conf")


def test_a_stuck_name_lookup_holds_up_no_other_check(start, application, silent_dns):
    start({**VERIFY, "identity.jwt.issuer": "https://id.test", "identity.jwt.audience": "api"})
    time.sleep(2.5)
    assert principal_of(key="good") == "app:u1"


def test_stuck_name_lookups_do_not_pile_up(start, silent_dns):
    daemon = start(
        {**ROOMY, "identity.verify_url": "http://app.test/", "identity.verify_timeout": "100ms"}
    )
    before = daemon.descriptors()
    assert {principal_of(key=f"junk{n}", source=f"127.0.1.{n}") for n in range(1, 31)} == {None}
    assert daemon.descriptors() < before + 15


def test_a_burst_of_checks_shares_one_name_lookup(start, silent_dns):
    daemon = start(
        {**ROOMY, "identity.verify_url": "http://app.test/", "identity.verify_timeout": "1s"}
    )
    before = daemon.descriptors()
    assert set(at_once(50, lambda n: principal_of(key=f"junk{n}"))) == {None}
    eventually(lambda: daemon.descriptors() < before + 60, 3)


@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
def test_keys_are_fetched_directly_where_the_environment_says_so(
    daemons, upstream, monkeypatch, name
):
    for each in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(each, raising=False)
    netns.run("ip address add 10.9.9.9/32 dev lo")
    daemon = daemons(
        {"identity.jwt.issuer": "https://10.9.9.9:5400", "identity.jwt.audience": "api"}
    )
    daemon.environment = {"https_proxy": "http://127.0.0.1:9", name: "10.9.9.9"}
    with socket.create_server(("10.9.9.9", 5400)) as server:
        server.settimeout(10)
        daemon.start()
        assert server.accept()[1][0] == "10.9.9.9"
