"""The projects that `speed.py` times: the same cases and five checks, for each tool."""

import json
import random
import textwrap
from pathlib import Path

ANSWER = 'f"Order {number} ships on Monday. Thanks for waiting."'

_TOML = """
[suite]
tenant = "bench"
environment = "local"
name = "{name}"
cases = "cases.json"

[target]
type = "http"
url = "{url}"
output_path = "answer"
body = {{ number = "case.vars.number" }}
"""
_TOML_CHECKS = [
    'type = "contains"\nneedle = "ships"',
    'type = "not_contains"\nneedle = "sorry"',
    'type = "affix"\naffix = "Order"',
    "type = \"regex\"\npattern = '\\d+'",
    'type = "length"\nmaximum = 200',
]

_PYTHON = """
from digline import Affix, Case, Contains, Length, NotContains, Regex, Suite
{target}
suite = Suite(
    "bench", "local", "orders",
    [Contains("ships"), NotContains("sorry"), Affix("Order"), Regex(r"\\d+"), Length(maximum=200)],
    [Case(f"case-{{number}}", vars={{"number": number}}) for number in range({cases})],
    artifacts={artifacts},
)
"""
INSTANT = f"""
def target(case):
    number = case.vars["number"]
    return {ANSWER}
"""
WRONG = """
def target(case):
    return "We are sorry. " * 20
"""
UNEVEN = f"""
import asyncio, atexit, json, pathlib, time
DELAYS, TIMES = json.loads(pathlib.Path("delays.json").read_text()), []
atexit.register(lambda: pathlib.Path("calls.json").write_text(json.dumps(TIMES)))

async def target(case):
    number = case.vars["number"]
    started = time.perf_counter()
    await asyncio.sleep(DELAYS[number])
    TIMES.append((started, time.perf_counter()))
    return {ANSWER}
"""

_JUDGED = """
import atexit, json, pathlib
from digline import Case, JudgeReply, LlmRubric, Suite
ANSWERS = json.loads(pathlib.Path("answers.json").read_text())
PROMPTS = []
atexit.register(lambda: pathlib.Path("judge_calls.txt").write_text(str(len(PROMPTS))))

def target(case):
    return ANSWERS[case.vars["number"]]

def judge(prompt):
    PROMPTS.append(prompt)
    return JudgeReply(1, "fine")

suite = Suite(
    "bench", "local", "quiz", [LlmRubric("Is it an answer?", judge, 0.5, 0)],
    [Case(f"case-{number}", vars={"number": number}) for number in range(len(ANSWERS))],
)
"""

_PREDICATES = """
import re
CHECKS = {
    "contains": lambda text: "ships" in text,
    "not_contains": lambda text: "sorry" not in text,
    "starts_with": lambda text: text.startswith("Order"),
    "regex": lambda text: bool(re.search(r"\\d+", text)),
    "length": lambda text: len(text) <= 200,
}
"""
_ITEM_PER_CHECK = """
import pytest
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("number", range({cases}))
def test_order(number, check):
    assert CHECKS[check]({answer})
"""
_PYDANTIC_EVALS = """
from dataclasses import dataclass
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

@dataclass
class Holds(Evaluator):
    check: str
    def evaluate(self, ctx):
        return {{self.check: CHECKS[self.check](ctx.output)}}

{task}
cases = [Case(name=f"case-{{number}}", inputs=number) for number in range({cases})]
dataset = Dataset(name="orders", cases=cases, evaluators=[Holds(name) for name in CHECKS])
report = dataset.evaluate_sync(task, max_concurrency={in_flight}, progress=False)
assert len(report.cases) == {cases} and report.averages().assertions == 1
"""


def _project(folder: Path, files: dict) -> Path:
    folder.mkdir(exist_ok=True)
    for name, text in {"pytest.ini": "[pytest]\n", **files}.items():
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def http_suite(folder, url, cases):
    return _project(folder, _make_http_files(url, cases, "orders"))


def http_suites(folder, url, count, cases):
    _project(folder, {})
    for number in range(count):
        name = f"orders-{number}"
        (folder / name).mkdir()
        for file, text in _make_http_files(url, cases, name).items():
            (folder / name / file).write_text(text)
    return folder


def _make_http_files(url, cases, name):
    checks = "".join(f"\n[[assertions]]\n{check}\n" for check in _TOML_CHECKS)
    listed = [{"id": f"case-{number}", "vars": {"number": number}} for number in range(cases)]
    return {"suite.toml": _TOML.format(url=url, name=name) + checks, "cases.json": json.dumps(listed)}


def judged_suite(folder, answers):
    """Writes a suite whose target gives these answers, or writes it anew and leaves its baseline."""
    return _project(folder, {"suite.py": _JUDGED, "answers.json": json.dumps(answers)})


def read_answers(path):
    """Returns, for each question, the answers of several runs."""
    return [json.loads(line)["responses"] for line in path.read_text(encoding="utf-8").splitlines()]


def make_up_answers():
    """Stands in for `read_answers`: a model that gives its usual answer nine times in ten."""
    dice = random.Random(1)
    return [dice.choices("ABCD", weights=(27, 1, 1, 1), k=5) for _ in range(700)]


def python_suite(folder, target, cases, *, prompt=None):
    """Writes the project, or writes it anew and leaves its baseline."""
    artifacts = {"prompt.txt": prompt} if prompt else {}
    suite = _PYTHON.format(target=target, cases=cases, artifacts=list(artifacts))
    return _project(folder, {"suite.py": suite, **artifacts})


def long_prompt(*, edited):
    """Returns 2,000 lines. An edit changes every twentieth."""
    verbs = ("never" if edited and line % 20 == 0 else "always" for line in range(2000))
    return "".join(f"Rule {line}: {verb} give the order's number.\n" for line, verb in enumerate(verbs))


def plain_pytest(folder, cases):
    test = _ITEM_PER_CHECK.format(cases=cases, answer=ANSWER)
    return _project(folder, {"test_orders.py": _PREDICATES + test})


def one_test(folder):
    return _project(folder, {"test_one.py": "def test_one():\n    assert True\n"})


def pydantic_evals(folder, cases, *, url=None, in_flight=None):
    task = f"async def task(number):\n    return {ANSWER}"
    if url:
        task = (
            "import httpx\n"
            "LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=64)\n"
            "CLIENT = httpx.AsyncClient(limits=LIMITS, timeout=None)\n"
            "async def task(number):\n"
            f"    return (await CLIENT.post({url!r}, json={{'number': number}})).json()['answer']"
        )
    program = _PYDANTIC_EVALS.format(task=task, cases=cases, in_flight=in_flight)
    return _project(folder, {"evaluate.py": _PREDICATES + program})
