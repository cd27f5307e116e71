"""Keeps the judge on the local server too.

`[env.local.target]` moves only the target. A judge named in TOML calls `OPENAI_BASE_URL`, or
OpenAI itself when that is not set.
"""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def local_judge(request):
    url = os.environ.get("DIGLINE_LOCAL_URL")
    with pytest.MonkeyPatch.context() as patch:
        if url and request.getfixturevalue("digline_env") == "local":
            patch.setenv("OPENAI_BASE_URL", url)
        yield
