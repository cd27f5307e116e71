"""The same edits, through a suite and through a snapshot, give the same outcome.

One project holds many pairs of a suite and a test, which declare the same checks on the same answer. In each
round every pair gets random edits, and then one pytest run either accepts them all or holds them to what was
accepted. Set DIGLINE_EXAMPLES for more projects.
"""

import json
import os
import random

import pytest

PAIRS = 12
ROUNDS = ("accept", "lenient", "accept", "strict", "accept", "lenient")

CHOICES = {
    "grade": [0.9, 0.86, 0.82, 0.78, 0.4],
    "answer": ["a refund today", "a refund now", "call us today"],
    "cost": [0.01, 0.0102, 0.02],
    "input": ["Where is it?", "When is it?"],
    "expected": ["a refund today", "a refund toady"],
    "context": [[], ["We refund."]],
    "needle": ["refund", "today"],
    "threshold": [0.5, 0.3, 0.6],
    "tolerance": [0.05, 0.1, 0.0],
    "cap": [1.0, 2.0, 0.5],
    "repeats": [1, 3],
    "helper": ["score", "score + 0"],
    "extra": ["", "Length(1, 50)", "Length(1, 5)", "NotContains('call')"],
    "order": [1, -1],
}
APPLICATION = ("grade", "answer", "cost")

COMMON = """
import json, pathlib
from digline import *

def live():
    return json.loads(pathlib.Path(__file__).with_name("live.json").read_text())

def adjust(score):
    return {helper}

def grader(prompt):
    return JudgeReply(adjust(live()["grade"]), "Graded.")

rubric = LlmRubric("Good?", grader, {threshold}, {tolerance})
checks = [
    Repeated(rubric, 3, "2/3") if {repeats} > 1 else rubric,
    Contains({needle!r}),
    Levenshtein(threshold=0.1, tolerance=0.1),
    CostBudget({cap}, 0.05),
    {extra}
][::{order}]
"""
SUITE = """
case = Case("a", vars=dict(q={input!r}), expected={expected!r}, context={context})
suite = Suite("t", "dev", "n", checks, [case], samples=1)

def target(case):
    return Response(live()["answer"], input=case.vars["q"], cost_usd=live()["cost"])
"""
TEST = """
def test_it(digline_snapshot):
    inputs = EvaluatorInputs(live()["answer"], {input!r}, {expected!r}, {context}, live()["cost"])
    assert [asked(inputs) for asked in checks] == digline_snapshot
"""


def edit(state, rng):
    # Half of the edits are to the application, since an edit to a check or a case hides any other.
    for _ in range(rng.choice([1, 1, 2])):
        key = rng.choice(rng.choice([APPLICATION, list(CHOICES)]))
        place = CHOICES[key].index(state[key])
        state[key] = CHOICES[key][(place + rng.choice([1, 1, 1, -1])) % len(CHOICES[key])]


def write(project, number, state):
    live = {key: state[key] for key in APPLICATION}
    live["answer"] += f" {state['grade']}"  # A suite judges only an answer that has changed.
    project.write(f"p{number}/live.json", json.dumps(live))
    project.write(f"p{number}/suite.py", (COMMON + SUITE).format(**state))
    project.write(f"p{number}/test_p{number}.py", (COMMON + TEST).format(**state))


def find_red(text, file):
    lines = [line for line in text.splitlines() if line.startswith(("FAILED", "ERROR"))]
    return {number for number in range(PAIRS) if any(f" p{number}/{file}" in line for line in lines)}


@pytest.mark.parametrize("seed", range(max(1, int(os.environ.get("DIGLINE_EXAMPLES", 10)) // 10)))
def test_a_snapshot_is_red_exactly_when_its_suite_is(project, monkeypatch, seed):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # An edit may keep a file's size and second.
    rng = random.Random(seed)
    states = [{key: values[0] for key, values in CHOICES.items()} for _ in range(PAIRS)]
    red = 0
    for round_number, action in enumerate(ROUNDS):
        for number, state in enumerate(states):
            if round_number:
                edit(state, rng)
            write(project, number, state)
        if action == "accept":
            ran = project.run("-p", "syrupy", "--snapshot-update", "--digline-promote")
            assert ran.status == 0, ran.text
            continue
        ran = project.run(
            "-p", "syrupy", "-rfE", "--digline-strict" if action == "strict" else "--digline-no-strict"
        )
        suites, tests = find_red(ran.text, "suite.py"), find_red(ran.text, "test_")
        assert suites == tests, [states[number] for number in suites ^ tests]
        red += len(suites)
    assert 0 < red < 3 * PAIRS
