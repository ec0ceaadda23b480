"""A WebSocket that carries nothing, for tests that only need one open."""

import contextlib

from support.client import connect, head

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}


@contextlib.contextmanager
def open_websocket(upstream):
    def switch(handler):
        handler.reply(101, headers=UPGRADE.items())
        handler.rfile.read()

    upstream.routes["/api/ws"] = switch
    with connect() as connection:
        connection.sendall(head("/api/ws", headers=UPGRADE))
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        yield connection
