"""Parsed answers, classes, fields, numbers, embeddings, tags and paths."""

import json
import os
from pathlib import Path

from digline import (
    Case,
    Classification,
    ContainsExpected,
    Embeddings,
    Equals,
    Fields,
    JudgeReply,
    LatencyBudget,
    LlmRubric,
    Number,
    Response,
    Similarity,
    Suite,
)

DESKS = {"lost-key": "lockers", "cold": "showers", "refund": "till", "coins": "till", "jammed": "lockers"}
WORSE = {
    "cold": "till",
    "coins": "no idea",
    "booking": '```json\n{"lane": 4, "swimmers": ["Ada"], "note": "early"}\n```',
    "price": "That makes 1,205.50 in all.",
    "closing": "We close at nine.",
    "towels": "Bring your own.",
}
GOOD = {
    **DESKS,
    "booking": json.dumps({"lane": 2, "swimmers": ["Ada", "Bø"], "note": "late"}),
    "price": "That makes 1,250.50 in all.",
    "closing": "We close at eight.",
    "towels": "Towels are for hire.",
}


def target(case):
    answers = {**GOOD, **WORSE} if os.environ["APP"] == "worse" else GOOD
    return Response(answers[case.id], latency_ms=300, first_token_ms=40)


def embed(texts):
    return Embeddings([[text.lower().count(letter) for letter in "aeiorstw"] for text in texts], cost_usd=0.0001)


def out_of_five(prompt):
    return JudgeReply(2 if "your own" in prompt else 5, "Out of five.")


def other(case_id, expected, *checks, **more):
    return Case(case_id, expected=expected, without=["desk"], assertions=checks, **more)


suite = Suite(
    "lido",
    "dev",
    "structured",
    [
        Equals(name="desk"),
        LatencyBudget(100, tolerance=0.05, measure="first_token"),
        Classification("desk", "macro_f1", 0.9, 0.01, by_group=True),
        Classification("desk", "accuracy", 0.9, 0.01),
    ],
    [
        *(
            Case(case_id, {"message": case_id}, desk, group="money" if desk == "till" else "rooms", tags=["routing"])
            for case_id, desk in DESKS.items()
        ),
        other("booking", {"lane": 2, "swimmers": ["Ada", "Bø"], "note": "any"}, Fields(ignore=["note"])),
        other("price", 1250.5, Number(abs_tol=0.01), metadata={"tariff": Path(__file__).with_name("tariff.txt")}),
        other("closing", "eight", ContainsExpected(), tags=["hours", "facts"]),
        other(
            "towels",
            "Towels are for hire.",
            Similarity(embed, 0.9, 0.02),
            LlmRubric("Is it helpful?", out_of_five, 0.7, 0.05, scale=(1, 5)),
        ),
    ],
    parse="json",
    counted_only=["desk"],
    depends_on=["*.txt"],
)
