import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from digline._util.secrets import scrub
from digline.core.calls import CallError
from digline.run import Case
from tests.support.models import KEY
from tests.support.server import RESET, Raw, Reply, Server, closed_port, in_turn

api_key_protocols = pytest.mark.parametrize("protocol", ["anthropic", "chat"])
SDKS = {"anthropic": "anthropic", "chat": "openai", "responses": "openai", "bedrock": "boto3"}


def refusal(status, message, **headers):
    """In the shapes that all three SDKs read."""
    return Reply({"message": message, "error": {"message": message}}, status, headers)


@pytest.mark.parametrize("fault", [refusal(500, "oops"), refusal(529, "overloaded"), RESET])
def test_a_passing_fault_is_retried(models, target, case, waits, fault):
    models.script = in_turn(fault, "At nine.")
    assert target()(case).output == "At nine."
    assert (len(models.asked), len(waits)) == (2, 1)


@pytest.mark.parametrize("retries", [0, 2])
def test_the_sdk_adds_no_retries_of_its_own(models, target, case, waits, retries):
    models.script = lambda asked: refusal(503, "warming up")
    with pytest.raises(CallError, match=r"answered 503.*warming up"):
        target(retries=retries)(case)
    assert len(models.asked) == retries + 1


def test_a_429_holds_back_a_judge_on_the_same_model(models, target, judge, case, waits):
    models.script = in_turn(refusal(429, "slow down", **{"Retry-After": 50}), '{"score": 1, "reason": "ok"}')
    with pytest.raises(CallError, match="429"):
        target(retries=0)(case)
    judge()("Grade it.")
    assert len(waits) == 1
    assert 30 < waits[0] <= 50


@pytest.mark.parametrize(
    ("reply", "words", "systemic"),
    [
        (refusal(429, "slow down", **{"Retry-After": 3600}), "a wait of 3600 s", True),
        (refusal(429, "insufficient_quota"), "quota is used up", True),
        (refusal(400, "Your credit balance is too low"), "quota is used up", True),
        (refusal(401, "unknown key"), r"401.*unknown key.*Check the credentials", True),
        (refusal(404, "no such model"), "Check the model's name", True),
        (refusal(400, "prompt is too long"), r"400.*prompt is too long", False),
        (Reply(b"<h1>Sign in</h1>", headers={"Content-Type": "text/html"}), r"200 \(text/html\)", False),
        (Reply({}), r"200 \(application/json\) with something that is not a model's reply", False),
        (Reply(b'{"choices": [{"mess'), "200", False),
    ],
)
def test_what_waiting_cannot_mend_fails_at_once(models, target, case, waits, reply, words, systemic):
    models.script = lambda asked: reply
    with pytest.raises(CallError, match=words) as caught:
        target()(case)
    assert (len(models.asked), waits, caught.value.systemic) == (1, [], systemic)


def test_nothing_listening_is_systemic(target, case, waits):
    with closed_port() as url, pytest.raises(CallError, match=f"{url}: nothing is listening") as caught:
        target(base_url=url)(case)
    assert caught.value.systemic


def test_a_redirect_is_not_followed(models, target, case):
    with Server(lambda request: {}) as elsewhere:
        models.script = lambda asked: Reply({}, 307, {"Location": elsewhere.url})
        with pytest.raises(CallError, match=f"a redirect to {elsewhere.url}"):
            target()(case)
        assert not elsewhere.connections


def test_silence_ends_at_the_timeout(models, target, case):
    models.script = lambda asked: Raw(lambda connection: connection.recv(1))
    with pytest.raises(CallError, match=r"no whole reply within 0\.1 s"):
        target(timeout=0.1)(case)


@api_key_protocols
def test_a_dripping_or_endless_reply_is_cut(models, target, case):
    models.script = lambda asked: Reply(time.sleep(0.02) or b" " for _ in itertools.count())
    with pytest.raises(CallError, match=r"no whole reply within 0\.1 s"):
        target(timeout=0.1)(case)
    models.script = lambda asked: Reply(itertools.repeat(b" " * 2**20))
    with pytest.raises(CallError, match="over the limit of 32 MB"):
        target()(case)


def test_an_echoed_key_is_masked(models, target, case):
    models.script = lambda asked: refusal(401, f"{KEY} is wrong")
    with pytest.raises(CallError, match=r"\[secret\] is wrong") as caught:
        target(timeout=77)(case)  # A client of its own, which reads the key anew.
    assert KEY not in str(caught.value)


@api_key_protocols
def test_a_key_loses_its_line_break_and_a_placeholder_is_no_secret(
    models, target, case, protocol, monkeypatch
):
    monkeypatch.setenv(f"{SDKS[protocol].upper()}_API_KEY", "dummy\n")
    target()(case)
    target(api_key="given-in-python\n")(case)
    sent = [request.headers["X-Api-Key"] or request.headers["Authorization"] for request in models.requests]
    assert [each.removeprefix("Bearer ") for each in sent] == ["dummy", "given-in-python"]
    assert scrub("dummy given-in-python") == "dummy [secret]"
    assert "given" not in repr(target(api_key="given-in-python"))


@api_key_protocols
def test_a_missing_key_is_one_sentence(models, target, case, protocol, monkeypatch):
    variable = f"{SDKS[protocol].upper()}_API_KEY"
    monkeypatch.delenv(variable)
    with pytest.raises(CallError, match=f"needs a key: set `{variable}`") as caught:
        target().preflight([case])
    assert caught.value.systemic


@pytest.mark.parametrize("protocol", ["bedrock"])
def test_missing_aws_credentials_are_one_sentence(models, target, case):
    import botocore.credentials
    import botocore.session

    session = botocore.session.Session()
    session.register_component("credential_provider", botocore.credentials.CredentialResolver([]))
    with pytest.raises(CallError, match="needs credentials: set `AWS_PROFILE`") as caught:
        target(client=session.create_client("bedrock-runtime", endpoint_url=models.url))(case)
    assert caught.value.systemic


def test_a_missing_sdk_is_one_sentence_that_names_all_to_install(target, case, protocol, monkeypatch):
    monkeypatch.setitem(sys.modules, SDKS[protocol], None)
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    asking = target(timeout=78)
    assert asking.case_problems([case]) == []
    with pytest.raises(CallError, match=f"not installed: run `pip install {SDKS[protocol]} genai-prices`"):
        asking.preflight([case])


def test_one_target_serves_many_threads(models, target):
    models.script = lambda asked: asked.prompt
    cases = [Case(number, {"question": number}) for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        outputs = [response.output for response in pool.map(target(), cases)]
    assert outputs == [f"Answer briefly: {number}" for number in range(24)]


def test_these_tests_cannot_leave_loopback():
    import socket

    with pytest.raises(SystemExit, match="tried to reach localhost"):
        socket.getaddrinfo("localhost", 0)
