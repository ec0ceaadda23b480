"""Asking the HTTP hook as a proxy would."""

import socket
import threading

from support.client import connect, get, head, read_to_end
from support.front import FRONT

HOOKS = {**FRONT, "hook.grpc_listen": "127.0.0.1:8082"}
ASKING = {
    "X-Forwarded-For": "198.51.100.7",
    "X-Forwarded-Method": "GET",
    "X-Forwarded-Uri": "/api/x?a=1",
}


def check(path="/check", **headers):
    return get(
        path,
        headers={**ASKING, **{name.replace("_", "-"): value for name, value in headers.items()}},
        port=8081,
    )


def pipeline_checks(many_headers):
    """Pipelines a check for each set of headers, and returns all the answers as bytes."""
    with connect(port=8081, timeout=120) as connection, connection.makefile("wb") as out:

        def send():
            out.writelines(head("/check", headers={**ASKING, **each}) for each in many_headers)
            out.flush()
            connection.shutdown(socket.SHUT_WR)

        sender = threading.Thread(target=send)
        sender.start()
        answers = read_to_end(connection)
        sender.join()
    return answers
