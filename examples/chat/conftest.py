"""Serves the application with uvicorn on a free port, and tells the suite where it is."""

import runpy
import socket
import threading
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def library_chat():
    import uvicorn  # Here, so that the other examples run without it.

    application = runpy.run_path(str(Path(__file__).with_name("app.py")))["application"]
    server = uvicorn.Server(uvicorn.Config(application, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        patch.setenv("DIGLINE_CHAT", f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield
        server.should_exit = True
        thread.join()
