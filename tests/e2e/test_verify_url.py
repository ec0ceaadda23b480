"""Asking the application's verify URL whose a credential is."""

import time

import pytest

from support.client import at_once, eventually, get
from support.tokens import VERIFY, principal_of


@pytest.mark.quick
class TestVerifyUrl:
    def test_each_credential_is_checked_once(self, start, verify_server):
        start({**VERIFY, "identity.verify_cookies": ["session"]})
        for number in range(3):
            assert principal_of(key="good") == "app:u1"
            assert principal_of("tok") == "app:u3"
            assert principal_of(headers={"Cookie": f"theme={number}; session=s1"}) == "app:u4"
            assert principal_of(key="wrong") is None
            assert principal_of(headers={"Cookie": "theme=dark"}) is None
        assert len(verify_server.seen) == 4

    def test_the_principal_can_come_from_a_header(self, start, verify_server):
        start({**VERIFY, "identity.verify_principal_header": "x-user"})
        assert principal_of(key="good") == "app:h-u1"

    def test_a_url_that_says_yes_to_anything_makes_no_principals(self, start, verify_server):
        verify_server.routes["/userinfo"] = lambda handler: handler.reply(
            200, b"<html>Sign in</html>"
        )
        daemon = start(VERIFY)
        assert principal_of(key="anything") is None
        assert "names no principal" in daemon.status()["problems"][0]

    @pytest.mark.concurrent
    def test_concurrent_checks_of_one_credential_share_a_call(self, start, verify_server):
        verify_server.delay = 0.5
        start(VERIFY)
        assert set(at_once(30, lambda _: principal_of(key="good"))) == {"app:u1"}
        assert len(verify_server.seen) == 1

    def test_guessing_has_a_budget_that_valid_keys_do_not_need(self, start, verify_server):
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
        assert len(verify_server.seen) == 7
        time.sleep(0.15)
        assert principal_of(key="good") == "app:u1"
        assert principal_of(key="other", source="127.0.0.9") == "app:u2"

    def test_more_new_valid_keys_than_the_budget_all_pass_from_one_address(
        self, start, verify_server
    ):
        verify_server.valid = {f"key{n}": f"u{n}" for n in range(20)}
        verify_server.delay = 0.05
        start({**VERIFY, "identity.verify_per_minute": 5, "identity.verify_timeout": "5s"})
        assert at_once(20, lambda n: principal_of(key=f"key{n}")) == [
            f"app:u{n}" for n in range(20)
        ]

    def test_a_refused_principal_cannot_flood_the_url_with_new_credentials(
        self, start, verify_server
    ):
        verify_server.valid = {f"key{n}": "u1" for n in range(40)}
        start({**VERIFY, "limits.authenticated_per_minute": 2, "identity.verify_per_minute": 5})
        for number in range(40):
            get(key=f"key{number}")
        assert len(verify_server.seen) == 2 + 5

    def test_a_cookie_that_comes_twice_is_checked_once(self, start, verify_server):
        start({**VERIFY, "identity.verify_cookies": ["session"]})
        assert principal_of(headers={"Cookie": "session=s1; session=s1"}) == "app:u4"
        assert len(verify_server.seen) == 1

    def test_a_credential_that_the_application_withdraws_ends_with_the_cache(
        self, start, verify_server
    ):
        start({**VERIFY, "identity.verify_cache": "200ms"})
        assert principal_of(key="good") == "app:u1"
        verify_server.valid = {}
        time.sleep(0.25)
        assert principal_of(key="good") is None

    @pytest.mark.parametrize("outage", ["hung", "gone"])
    def test_while_the_url_is_down_known_credentials_last_a_while(
        self, start, verify_server, outage
    ):
        daemon = start(
            {
                **VERIFY,
                "identity.verify_cache": "200ms",
                "identity.verify_grace": "4s",
                "identity.verify_timeout": "500ms",
            }
        )
        assert principal_of(key="good") == "app:u1"
        verify_server.delay = 5
        if outage == "gone":
            verify_server.stop()
        time.sleep(0.25)
        assert (principal_of(key="good"), principal_of(key="other")) == ("app:u1", None)
        assert "verify URL" in daemon.status()["problems"][0]
        eventually(lambda: principal_of(key="good") is None)
