"""PROXY headers that name the client 198.51.100.7."""

import socket
import struct

PROXY_V1 = b"PROXY TCP4 198.51.100.7 127.0.0.1 5001 8080\r\n"
PROXY_V2 = (
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"
    + socket.inet_aton("198.51.100.7")
    + socket.inet_aton("127.0.0.1")
    + struct.pack("!HH", 5001, 8080)
)
