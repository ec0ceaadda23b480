"""Upstreams that sign in a connection rather than a request, as with NTLM and Negotiate."""

import pytest

from support.client import PROXY, ask, connect, eventually, get
from support.daemon import ROOMY

pytestmark = pytest.mark.quick


@pytest.fixture(params=["NTLM", "negotiate"])
def scheme(request, upstream):
    def serve(handler):
        step = handler.headers.get("Authorization", "").partition(" ")[2]
        challenged, handler.challenged = vars(handler).get("challenged"), step == "hello"
        if challenged and step.startswith("user="):
            handler.user = step
        if step != "hello" and "user" in vars(handler):
            return handler.reply(200, handler.user.encode())
        challenge = request.param + (" challenge" if step == "hello" else "")
        handler.reply(401, headers=[("WWW-Authenticate", challenge)])

    upstream.routes["/api/x"] = serve
    return request.param


def sign_in(connection, scheme, user, between=lambda: None, **request):
    assert ask(connection, headers={"Authorization": f"{scheme} hello"}, **request).status == 401
    between()
    return ask(connection, headers={"Authorization": f"{scheme} user={user}"}, **request)


def strangers():
    assert [get(source=f"127.0.1.{n + 1}").status for n in range(10)] == [401] * 10


def test_a_sign_in_works_and_is_never_shared(start, scheme, upstream):
    start({**ROOMY, "daemon.workers": 1})
    with connect() as ann, connect() as bob:
        assert sign_in(ann, scheme, "ann", strangers).body == b"user=ann"
        strangers()
        assert sign_in(bob, scheme, "bob").body == b"user=bob"
        assert (ask(ann).body, ask(bob).body) == (b"user=ann", b"user=bob")
    strangers()
    eventually(lambda: sum(each.fileno() != -1 for each in upstream.connections) == 1)


@pytest.mark.parametrize("proxy", [PROXY, "127.0.0.9"], ids=["trusted", "not trusted"])
def test_a_proxys_connection_does_not_stay_signed_in(start, scheme, proxy):
    start({**ROOMY, "daemon.workers": 1})
    with connect(proxy) as shared:

        def others():
            for client in ("198.51.100.7", "198.51.100.8"):
                assert ask(shared, forwarded=client).status == 401

        assert sign_in(shared, scheme, "ann", others, forwarded="198.51.100.7").body == b"user=ann"
        others()
