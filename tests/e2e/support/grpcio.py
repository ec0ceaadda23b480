"""grpcio at both ends, each in a process of its own.

In the tests' own process, gRPC's threads would stay behind in an earlier test's namespace.
"""

import multiprocessing
import sys
import traceback
from pathlib import Path

from support.client import eventually

SERVICE = "/shop.Api/"
GRPC = [("content-type", "application/grpc"), ("te", "trailers")]


class GrpcServer:
    """Runs grpc_server.py. `spawn` and `folder` are the fixtures."""

    def __init__(self, spawn, folder, address="127.0.0.1:50051", tls_files=()):
        self.log = folder / f"grpc-{len(list(folder.glob('grpc-*.log')))}.log"
        script = Path(__file__).with_name("grpc_server.py")
        with self.log.open("w") as log:
            self.process = spawn(sys.executable, script, address, *tls_files, stdout=log)
        eventually(lambda: self.said("ready"), 60)

    def said(self, line):
        """How many times."""
        return self.log.read_text().splitlines().count(line)


class Client:
    """Has the server's methods as attributes. Use it only under `in_own_process`."""

    KINDS = {"Download": "unary_stream", "Upload": "stream_unary", "Chat": "stream_stream"}

    def __init__(self, target="127.0.0.1:8080", ca=None, service=SERVICE):
        import grpc

        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.service = service
        self.channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials(Path(ca).read_bytes()), options)
            if ca
            else grpc.insecure_channel(target, options)
        )

    def __getattr__(self, method):
        return getattr(self.channel, self.KINDS.get(method, "unary_unary"))(self.service + method)

    def outcome(self, method="Echo", message=b"", timeout=20, **metadata):
        """Makes a unary call, and returns it once it has ended, however it did."""
        call = getattr(self, method).future(message, timeout, tuple(metadata.items()))
        call.exception()
        return call

    def code(self, *arguments, **options):
        return self.outcome(*arguments, **options).code().name


def in_own_process(work):
    """Runs `work` at once in a fork of this process, and fails if it does. Use it as a decorator."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def run():
        try:
            work()
            writer.send(None)
        except BaseException:
            writer.send(traceback.format_exc())

    process = context.Process(target=run)
    process.start()
    writer.close()
    try:
        failure = reader.recv()
    finally:
        process.kill()
        process.join()
    if failure:
        raise AssertionError(failure)
