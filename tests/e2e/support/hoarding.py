"""Clients that make the daemon hold as much as they can, and a customer who goes on beside them."""

import contextlib
import struct
import threading
import time

import hpack

from support.client import ask, connect, get


def frame(kind, flags, stream, payload=b""):
    return struct.pack("!IBI", len(payload) << 8 | kind, flags, stream) + payload


def streams_without_window(path, count=128, padding=0, key=None):
    """All that an HTTP/2 client sends to open streams whose answers it never gives window for.

    Each head has `padding` fields of 3,900 bytes, which cost one byte each after the first.
    """
    encoder = hpack.Encoder()
    fields = [(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", path)]
    fields += [("x-pad", "a" * 3900)] * padding
    fields += [("x-api-key", key)] if key else []
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(4, 0, 0, struct.pack("!HI", 4, 0))
        + b"".join(frame(1, 5, 1 + 2 * n, encoder.encode(fields)) for n in range(count))
    )


def source(number):
    return f"127.1.{number // 250}.{number % 250 + 1}"


def hoard(stack, payload, connections, sources, **where):
    """Sends `payload` on each connection, and leaves them open until `stack` is closed."""
    for number in range(connections):
        with contextlib.suppress(OSError):
            stack.enter_context(connect(source(number % sources), **where)).sendall(payload)


class Customer(threading.Thread):
    """Keeps asking with the key k1, on one lasting connection and on new ones."""

    def __init__(self, address="127.0.0.9", **request):
        super().__init__()
        self.address, self.request = address, {"key": "k1", **request}
        self.results, self.stopping = [], threading.Event()

    def run(self):
        try:
            with connect(self.address, timeout=30) as lasting:
                while not self.stopping.is_set() or len(self.results) < 10:
                    self.results.append(ask(lasting, **self.request).status)
                    self.results.append(get(source=self.address, timeout=30, **self.request).status)
                    time.sleep(0.02)
        except Exception as error:
            self.results.append(repr(error))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.join()
