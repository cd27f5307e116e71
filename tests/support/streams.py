"""Streamed replies for `tests.support.server`, and a real ASGI server on a free loopback port."""

import contextlib
import json
import socket
import threading

from tests.support.server import Raw, Reply

SSE, NDJSON = "text/event-stream", "application/x-ndjson"


def encode_events(*events):
    """Bytes go as they are, text as an event's data, and all else as JSON data."""
    texts = (each if isinstance(each, bytes | str) else json.dumps(each) for each in events)
    return [each if isinstance(each, bytes) else f"data: {each}\n\n".encode() for each in texts]


def stream(chunks, kind=SSE):
    return Reply(iter(chunks), headers={"Content-Type": kind})


def sse(*events):
    return stream(encode_events(*events))


def cut_off(chunks, kind=SSE):
    """A reply whose connection closes after these chunks, without the last, empty one."""
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    return Raw(lambda connection: connection.sendall(head + body))


@contextlib.contextmanager
def serve_asgi(application):
    """Yields the URL."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(application, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
