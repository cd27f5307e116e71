"""A real HTTP server on a free loopback port.

    with Server(lambda request: {"answer": request.json["question"]}) as server:
        post_to(server.url)
        assert server.requests[0].path == "/"

The handler returns JSON data, or a `Reply` for anything else. It runs on one thread per connection.
"""

import contextlib
import json
import socket
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""
    """Bytes go as they are, an iterator of bytes in chunks, and all else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Takes over the connection, for what HTTP does not allow: `act` is given the socket."""

    act: object


def _reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


RESET = Raw(_reset)


def in_turn(*replies):
    """A handler that gives these replies in order, and the last one from then on."""
    waiting = list(reversed(replies[:-1]))

    def handler(request):
        try:
            return waiting.pop()
        except IndexError:
            return replies[-1]

    return handler


@contextlib.contextmanager
def closed_port():
    """The URL of a port where nothing listens. It stays bound, so that nobody else can take it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.handler(request)
        if isinstance(reply, Raw):
            self.close_connection = True
            reply.act(self.connection)
        else:
            self.send(reply if isinstance(reply, Reply) else Reply(reply))

    do_POST = do_PATCH = do_GET = do_HEAD = do_CONNECT = answer

    def send(self, reply):
        chunked = isinstance(reply.body, Iterator)
        body = reply.body if chunked or isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **framing, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if not chunked:
            self.wfile.write(body)
            return
        for chunk in body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with contextlib.suppress(OSError):  # Clients hang up on purpose.
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    """`handler` may be replaced at any time. `tls` is a server-side `ssl.SSLContext`."""

    request_queue_size = 256

    def __init__(self, handler, *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.handler = handler
        self.requests = []
        self.connections = []
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def process_request(self, request, client_address):
        self.connections.append(request)
        super().process_request(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
