"""An OTLP/HTTP server on loopback, which hands the spans that it gets to `remote`."""

import gzip
import io
import os
import socketserver
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler

from digline.engine.tracing import remote
from digline.engine.tracing.otlp import JSON, PROTOBUF, read_export

_MAX_MEGABYTES = 32
_MAX_BYTES = _MAX_MEGABYTES << 20
_MAX_LINE_BYTES = 1024


class _TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is over {_MAX_MEGABYTES} MB. Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        content_type = self.headers.get_content_type()
        has_spans = not self.path.endswith(("/v1/metrics", "/v1/logs"))  # An SDK sends all to one endpoint.
        try:
            body = self._read_body()
            if has_spans:
                remote.file_spans(read_export(self._unpack(body), content_type))
        except ValueError as error:
            if has_spans:
                remote.note_refusal(str(error))
            self.close_connection = True
            self._reply(413 if isinstance(error, _TooLarge) else 400, "text/plain", str(error).encode())
            return
        if content_type == JSON:
            self._reply(200, JSON, b"{}")
        else:
            self._reply(200, PROTOBUF, b"")

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read_part(self.headers.get("Content-Length", ""), 10, _MAX_BYTES)
        body = bytearray()
        while True:  # Node's exporter sends chunks.
            size, _, _ = self.rfile.readline(_MAX_LINE_BYTES).decode("latin-1").partition(";")
            chunk = self._read_part(size, 16, _MAX_BYTES - len(body))
            self.rfile.readline(_MAX_LINE_BYTES)
            if not chunk:
                return bytes(body)
            body += chunk

    def _read_part(self, written_size: str, base: int, room: int) -> bytes:
        size = -1
        with suppress(ValueError):
            size = int(written_size, base)
        if size > room:
            raise _TooLarge
        if size < 0 or len(part := self.rfile.read(size)) < size:
            raise ValueError("its length is missing or wrong")
        return part

    def _unpack(self, body: bytes) -> bytes:
        if self.headers.get("Content-Encoding", "identity").lower() == "identity":
            return body
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(_MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise ValueError(
                "it is compressed, but is not gzip. Set OTEL_EXPORTER_OTLP_COMPRESSION=gzip"
            ) from None
        if len(body) > _MAX_BYTES:
            raise _TooLarge
        return body

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(OSError):  # A service that is stopped hangs up.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


class _Receiver(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256
    allow_reuse_address = os.name == "posix"  # On Windows it would share a port that is taken.

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        remote.open_ports.add(self.port)
        threading.Thread(target=self.serve_forever, args=(0.1,), name="digline-otlp", daemon=True).start()


@contextmanager
def listen() -> Iterator[str]:
    """Listens on a free port, and gives its URL."""
    with _Receiver(0) as receiver:
        try:
            yield f"http://127.0.0.1:{receiver.port}"
        finally:
            remote.open_ports.remove(receiver.port)
            receiver.shutdown()


_keep_listening = cache(_Receiver)


def open_trace_port(port: int, processes: int) -> str | None:
    """Listens on a suite's `trace_port` until the process ends. Returns why it cannot."""
    if processes > 1:
        return (
            f"`trace_port` cannot work under xdist, since only one worker could listen on {port}. Run with "
            "-n 0, or remove it and start a service in each worker with the fixture `digline_otlp_endpoint`."
        )
    try:
        _keep_listening(port)
    except OSError as error:
        return (
            f"`trace_port` is {port}, where digline cannot listen: {error.strerror}. Stop what holds that "
            "port, such as a collector or another run, or choose another and have the service export to it."
        )
    return None
