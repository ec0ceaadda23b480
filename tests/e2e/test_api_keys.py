"""API keys from the configuration and from a keys file."""

from support.client import statuses
from support.daemon import key_table
from support.tokens import principal_of


def test_two_keys_can_share_a_principal(start):
    start(tables=key_table("old") + key_table("new", principal="old"))
    assert statuses(2, key="old") + statuses(2, key="new") == [200, 200, 200, 429]


def test_a_keys_file_holds_a_hundred_thousand(start, folder):
    (folder / "keys.toml").write_text("".join(key_table(f"k{n}") for n in range(100_000)))
    start({"identity.keys_file": "../keys.toml"})
    assert (principal_of(key="k0"), principal_of(key="k99999")) == ("k0", "k99999")
