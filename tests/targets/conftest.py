import pytest

from digline.run import Case
from digline.targets import HttpTarget
from tests.support.server import Server, in_turn
from tests.targets.fixtures import isolated, prompt, waits  # noqa: F401


@pytest.fixture
def app():
    with Server(lambda request: {"answer": "At nine."}) as server:
        yield server


@pytest.fixture
def case():
    return Case("ferry", {"question": "When does the ferry leave?"})


@pytest.fixture
def target(app):
    def build(url=app.url + "/ask", **settings):
        body = {} if "request" in settings else {"body": {"q": "case.vars.question"}}
        return HttpTarget(url, **{"output_path": "answer", **body, **settings})

    return build


@pytest.fixture
def ask(app, target, case):
    """Calls a target whose application gives these replies in turn."""

    def call(*replies, **settings):
        app.handler = in_turn(*replies)
        return target(**settings)(case)

    return call
