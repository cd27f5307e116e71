"""Every built-in check, every aggregate, and each way to write a custom check."""

import json
import os
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

from digline import (
    ALL_KINDS,
    F1,
    TEXT_ONLY,
    Accuracy,
    Affix,
    AssertionBase,
    Case,
    ClaimReply,
    Contains,
    CostBudget,
    Disclosure,
    Equals,
    Faithfulness,
    FromAutoevals,
    IsJson,
    JsonSchema,
    JudgeReply,
    LatencyBudget,
    Length,
    Levenshtein,
    LlmRubric,
    MaxToolCalls,
    Mean,
    Message,
    NotContains,
    PiiAbsent,
    PiiPattern,
    Precision,
    Recall,
    Regex,
    Repeated,
    Response,
    Retrieval,
    Selection,
    Suite,
    ToolCalledWith,
    ToolsCalled,
    ToolsNotCalled,
    Usage,
    check,
)

PAGES = [{"id": "hours", "text": "The pool opens at 7."}, {"id": "fees", "text": "A swim costs €4."}]
LOOK_UP = {"tool": "look_up", "arguments": {"topic": "hours"}, "status": "success", "result": "7"}


def target(case):
    worse = os.environ["APP"] == "worse"
    output = {
        "hours": "The pool opens at 9, I think." if worse else "The pool opens at 7.",
        "fees": "A swim costs €4." if worse else "Ask at the desk.",
        "sauna": "No.",
        "contact": "The pool: write to anna@example.org." if worse else "The pool has a desk.",
        "lanes": json.dumps({"selected": ["lane-2"] if worse else ["lane-1"]}),
        "record": {"pool": "open", "lanes": 5 if worse else 6},
        "transcript": [Message("user", "Open?"), Message("assistant", "The pool is open.")],
        "chat": f"The pool, turn {len(case.history)}.",
    }[case.id]
    return Response(
        output,
        input=case.turn or f"About {case.id}?",
        cost_usd=0.009 if worse and case.id == "hours" else 0.002,
        latency_ms=150,
        usage=Usage(40, 12, 5, 3, 2),
        metadata={"finish": "stop", "config": {"model": "two" if worse else "one"}, "trace": [1, {"a": None}]},
        context=PAGES[::-1] if worse else PAGES,
        tool_calls=[LOOK_UP, {"tool": "refund", "arguments": {}}] if worse else [LOOK_UP],
    )


def grader(prompt):
    return JudgeReply(0.4 if "I think" in prompt else 0.9, "Graded.", cost_usd=0.001, usage=Usage(9, 4))


def claims(prompt):
    return ClaimReply(1 if "I think" in prompt else 2, 2, "Counted.")


grader.coordinate, claims.coordinate = "acme/grader", "acme/claims"


def function_judge(prompt):
    return JudgeReply(0.8, "From a function.")


def scorer(output, expected=None, **_):
    return SimpleNamespace(name="overlap", score=float(output == expected), metadata={"words": 5}, error=None)


@check(threshold="1/2", tolerance=0.1, accepts=TEXT_ONLY)
def is_brief(inputs, most=24):
    return min(1, most / len(inputs.output)), f"{len(inputs.output)} characters"


@check(name="sees_metadata")
async def _sees_metadata(inputs):
    response = inputs.metadata["response"]
    return True, json.dumps(response, sort_keys=True)


@dataclass(frozen=True, slots=True)
class Mentions(AssertionBase):
    words: tuple
    name: str = "mentions"
    threshold: float = 1.0
    tolerance: float = 0.0
    accepts: frozenset = TEXT_ONLY

    def __call__(self, inputs):
        return self._binary(all(word in inputs.output for word in self.words), "Looked.")


class Plain(AssertionBase):
    name, threshold, tolerance, accepts = "plain", 0.5, 0.0, ALL_KINDS

    def __init__(self, score):
        self._score = score

    def __call__(self, inputs):
        return self._graded(self._score, "Constant.", {"note": "text"})


suite = Suite(
    "lido",
    "dev",
    "every-check",
    [
        Contains("pool", case_sensitive=False),
        CostBudget(0.01, tolerance=0.05),
        LatencyBudget(1000, tolerance=0.05),
        Precision("contains", 0.5, 0.05),
        Recall("contains", 0.5, 0.05, by_group=True),
        Accuracy("contains", 0.5, 0.05),
        F1("contains", 0.5, 0.05),
        Mean("cost_budget", 0.5, 0.01),
    ],
    [
        Case(
            "hours",
            {"day": date(2026, 6, 1), "depths": {1.0, 2.5}},
            "The pool opens at 7.",
            metadata={"relevant": ["hours"]},
            label="positive",
            group="facts",
            assertions=[
                Equals(),
                Levenshtein(),
                Contains("7"),
                Contains("7"),
                NotContains("I think"),
                Affix("The"),
                Affix("7.", at="end"),
                Regex(r"\d"),
                Length(2, 5, unit="words"),
                LlmRubric("Is it sure?", grader, 0.7, 0.05, reference=True),
                Repeated(LlmRubric("Is it kind?", grader, 0.3, 0.05, name="kind"), 3, "2/3"),
                LlmRubric("Is it short?", function_judge, 0.7, 0.05, name="short"),
                Faithfulness(claims, 0.8, 0.05),
                Retrieval("mrr", k=2, threshold=0.4),
                ToolsCalled(["look_up"], order="any"),
                ToolsNotCalled(["refund", "delete"]),
                MaxToolCalls(1),
                ToolCalledWith("look_up", {"topic": "hours"}, match="subset"),
                FromAutoevals(scorer, 0.5, 0.05),
                is_brief,
                _sees_metadata,
                Mentions(("pool", "7")),
                Plain(0.75),
            ],
        ),
        Case("fees", context=["A swim costs €4."], label="negative", group="facts", assertions=[Contains("€")]),
        Case("sauna", label="negative", group="other", without=["latency_budget"]),
        Case(
            "contact",
            label="positive",
            group="other",
            assertions=[PiiAbsent(), PiiAbsent([PiiPattern("locker", r"L-\d{4}")], name="no_locker")],
        ),
        Case(
            "lanes",
            metadata={"offered": ["lane-1", "lane-2"], "required": ["lane-1"]},
            without=["contains"],
            assertions=[IsJson("object"), Selection("within"), Selection("includes")],
        ),
        Case(
            "record",
            expected={"pool": "open", "lanes": 6},
            without=["contains"],
            assertions=[Equals(), JsonSchema({"properties": {"lanes": {"minimum": 6}}, "required": ["lanes"]})],
        ),
        Case("transcript", without=["contains"], assertions=[LlmRubric("Polite?", grader, 0.7, 0.05)]),
        Case("chat", turns=["Open?", "When?"], label="positive", assertions=[_sees_metadata, MaxToolCalls(2)]),
        Case("winter", label="positive", suspended="Closed until May."),
    ],
    Disclosure(score_metadata={"note"}, run_metadata={"model"}, artifacts=True),
    keep_answers=True,
    environments=["staging"],
)
