"""Serves the extractor on a free port, and tells the suite where it is."""

import runpy
import threading
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session", autouse=True)
def orders_service():
    application = runpy.run_path(str(Path(__file__).with_name("app.py")))["application"]
    server = make_server("127.0.0.1", 0, application, handler_class=Quiet)
    with server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        patch.setenv("DIGLINE_ORDERS", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()
