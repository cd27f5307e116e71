import datetime
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.run import Case
from digline.run.usage import ModelPrice
from digline.targets import HttpTarget
from tests.support.server import closed_port

URL = "http://127.0.0.1:1/ask"  # Never called.
PRICE = ModelPrice(1, 2)


def declared(url=URL, **settings):
    return HttpTarget(url, **{"output_path": "answer", "body": {"q": "case.vars.question"}, **settings})


def test_request_computes_the_body(app, target, case):
    computed = target(request=lambda case: {"id": case.id.upper(), "on": datetime.date(2031, 5, 4)})
    assert computed(case).output == "At nine."
    assert app.requests[0].json == {"id": "FERRY", "on": "2031-05-04"}
    assert computed.case_problems([Case("talk", turns=["Hi"])]) == []


@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"body": None}, "body", "`body` is missing"),
        ({"request": dict}, "body", "Keep one"),
        ({"body": {"a": [{"b": "case.var.q"}]}}, "body", "`body.a.0.b` reads `case.var.q`.*`case.vars.q`"),
        ({"body": {"a": "case.vars"}}, "body", "no part of a case"),
        ({"body": {"a": "case.label"}}, "body", "A body can read `case.id`"),
        ({"body": {"a": float("inf")}}, "body", "an infinity"),
        ({"url": "localhost:80/ask"}, "url", "neither http:// nor https://"),
        ({"url": "file:///answers.json"}, "url", "neither http:// nor https://"),
        ({"url": "http://127.0.0.1:eighty"}, "url", "port cannot be read"),
        ({"url": "http://127.0.0.1/${HOME}"}, "url", r"`\$\{HOME\}` \(only variables"),
        ({"headers": {"X-Key": "${OPENAI_API_KEY}"}}, "headers", "only variables written"),
        ({"headers": {"X-Key": "$DIGLINE_KEY"}}, "headers", "only variables written"),
        ({"headers": {"X-Key": "one\r\nX-Other: two"}}, "headers", "`X-Key` holds a line break"),
        ({"headers": {"X-Count": 3}}, "headers", "`X-Count` is not text"),
        ({"headers": {"X Key:": "a"}}, "headers", "no header name"),
        ({"output_path": "choices[0].text"}, "output_path", "a dotted path"),
        ({"cost_path": "usage..usd"}, "cost_path", "a dotted path"),
        ({"timeout": "30"}, "timeout", "number of seconds"),
        ({"timeout": 1e300}, "timeout", "at most 86400"),
        ({"retries": -1}, "retries", "0 or more"),
        ({"output_path": None}, "output_path", "`output_path` is missing.*`format"),
        ({"format": "opnai"}, "format", "openai"),
        ({"pricing": PRICE}, "pricing", "needs `format`"),
        ({"pricing": PRICE, "format": "openai", "cost_path": "usd"}, "pricing", "Keep one"),
        ({"pricing": PRICE, "format": "openai"}, "pricing", "Add `usage_path`"),
        ({"carry": {"session": "id"}}, "carry", "never sent"),
        ({"body": {"a": "case.carried.session"}}, "body", "Add `carry = { session ="),
        ({"expect_config": {"model": "m"}}, "expect_config", "Add `config_path`"),
        ({"expect_config": {}, "config_path": "c"}, "expect_config", "an empty one"),
        ({"expect_config": {"modle": "m"}, "config_path": "c"}, "expect_config", "Did you mean `model`"),
        ({"expect_config": {"model": ["m"]}, "config_path": "c"}, "expect_config", "`model` is a list"),
        ({"expect_config": {"model": None}, "config_path": "c"}, "expect_config", "holds null"),
    ],
)
def test_a_bad_declaration_is_refused_by_key(settings, key, words):
    with pytest.raises(Refusal, match=words) as caught:
        declared(**settings)
    assert [problem.key for problem in caught.value.problems] == [key]


def test_preflight_sends_no_request(app, target, case):
    target().preflight([case])
    assert not app.requests


def test_preflight_says_once_that_nothing_is_listening(target, case):
    with closed_port() as url, pytest.raises(CallError, match=f"{url}: nothing is listening") as caught:
        target(url).preflight([case])
    assert caught.value.systemic


def test_one_target_serves_many_threads_over_few_connections(app, target):
    app.handler = lambda request: {"answer": request.json["q"]}
    questions = [f"q{number}" for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(target(), [Case(each, {"question": each}) for each in questions]))
    assert [response.output for response in responses] == questions
    assert len(app.connections) <= 8


def test_the_fingerprint_follows_what_shapes_an_answer():
    def fingerprint(**settings):
        return declared(**settings).facts().fingerprint

    shaping = [{}, {"url": URL + "?v=2"}, {"body": {"q": "case.id"}}, {"output_path": "text"}]
    shaping += [{"headers": {"X-Variant": "b"}}, {"body": None, "request": lambda case: {"a": 1}}]
    shaping += [{"body": None, "request": lambda case: {"a": 2}}]
    shaping += [{"format": "openai"}]
    shaping += [{"body": {"q": "case.carried.s"}, "carry": {"s": path}} for path in ("a", "b")]
    assert fingerprint() == "b5f2f73ce4a9b894"  # Stored answers are reused by it, so it never changes.
    assert len({fingerprint(**each) for each in shaping}) == len(shaping)
    assert fingerprint(timeout=5, retries=0) == fingerprint()
    rotated = [fingerprint(headers={"Authorization": f"Bearer key-number-{n}"}) for n in (1, 2)]
    assert rotated[0] == rotated[1]


def test_facts_hold_variables_unexpanded_and_no_password(monkeypatch):
    monkeypatch.setenv("DIGLINE_APP", URL)
    assert declared("${DIGLINE_APP}/v2").facts().config == {"base_url": "${DIGLINE_APP}"}
    target = declared("https://ann:open-sesame@127.0.0.1:8443/ask?key=abc", cost_path="usd")
    assert target.facts().config == {"base_url": "127.0.0.1:8443"}
    assert repr(target) == "HttpTarget('https://127.0.0.1:8443/ask')"
    assert (target.facts().reports_cost, declared().facts().reports_cost) == (True, False)


def test_declaring_targets_and_judges_loads_no_heavy_library(prompt):
    code = f"""
import sys
from digline.providers.registry import find_provider
from digline.targets import HttpTarget
HttpTarget("${{DIGLINE_UNSET}}", body={{}}, output_path="a").facts()
for name in ("anthropic", "openai", "bedrock"):
    find_provider(name).target({str(prompt)!r}, "m").facts()
    find_provider(name).judge(model="m").config
print(*{{"urllib3", "anthropic", "openai", "boto3", "botocore", "genai_prices"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
