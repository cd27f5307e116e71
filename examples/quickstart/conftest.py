"""Starts the application on a free port, and tells the suite where it is."""

import runpy
import threading
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def help_desk():
    app = runpy.run_path(str(Path(__file__).with_name("app.py")))
    with app["Server"](("127.0.0.1", 0), app["Handler"]) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        patch.setenv("DIGLINE_HELP_DESK", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()
