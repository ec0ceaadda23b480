"""An API that can keep many thousands of connections waiting. It runs as a program, on port 5200.

/poll never answers, /large sends 100 MB, /medium 64 KiB, /socket accepts a WebSocket, and the rest
answer at once.
"""

import asyncio
import resource

BLOCK = bytes(1 << 16)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received, self.blocks, self.paused = transport, b"", 0, False
        self.echoes = False
        transport.set_write_buffer_limits(0)

    def data_received(self, data):
        if self.echoes:
            return self.transport.write(data)
        self.received += data
        while b"\r\n\r\n" in self.received:
            head, _, self.received = self.received.partition(b"\r\n\r\n")
            self.serve(head.split(b" ", 2)[1])

    def serve(self, target):
        if target.endswith((b"/large", b"/medium")):
            self.blocks = 1600 if target.endswith(b"/large") else 1
            self.transport.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (self.blocks << 16)
            )
            self.resume_writing()
        elif target.endswith(b"/socket"):
            self.echoes = True
            self.transport.write(
                b"HTTP/1.1 101 Switching Protocols\r\n"
                b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
        elif not target.endswith(b"/poll"):
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    def pause_writing(self):
        self.paused = True

    def resume_writing(self):
        self.paused = False
        while self.blocks and not self.paused and not self.transport.is_closing():
            self.blocks -= 1
            self.transport.write(BLOCK)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 5200, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main())
