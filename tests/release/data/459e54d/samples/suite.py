"""The suite that wrote `stored/`. Neither may change: they stand for a user's files."""

from digline import (
    Calibration,
    Case,
    Contains,
    CostBudget,
    JudgeReply,
    LlmRubric,
    Recall,
    Response,
    Suite,
    ToolsCalled,
    Usage,
    check,
)


def judge(prompt):
    return JudgeReply(0.5 if "perhaps" in prompt else 0.9, "It is clear.", cost_usd=0.001)


judge.coordinate = "acme/grader"


@check
def is_short(inputs):
    return len(inputs.output) < 80


def target(case):
    return Response(
        "No boats today." if case.id == "storm" else "Pier 4, più tardi.",
        cost_usd=0.002,
        latency_ms=120,
        usage=Usage(30, 8),
        metadata={"config": {"provider": "acme", "model": "small"}},
        context=[{"id": "timetable", "text": "Boats leave from Pier 4."}],
        tool_calls=[{"tool": "look_up", "arguments": {"day": "Monday"}, "status": "success"}],
    )


suite = Suite(
    "harbour",
    "dev",
    "office",
    [
        Contains("Pier"),
        LlmRubric("Is it clear?", judge, threshold=0.7, tolerance=0.05),
        CostBudget(0.01, tolerance=0.05),
        Recall("contains", "1/2", "1/10", by_group=True),
    ],
    [
        Case("first-boat", {"question": "Where?"}, label="positive", group="boats", assertions=[is_short]),
        Case("storm", {"question": "Today?"}, label="positive", group="boats", without=["cost_budget"]),
        Case("chat", label="positive", group="talk", turns=["Hello", "Where?"]),
        Case("bird", canary=True, assertions=[ToolsCalled(["look_up"])]),
        Case("ruler", calibration=Calibration("Pier 4, perhaps.", "llm_rubric", 0.3, 0.7)),
        Case("later", label="negative", group="talk", suspended="The timetable is not out yet."),
    ],
    samples=2,
    min_agreement="2/2",
    artifacts=["prompt.md"],
    pinned=["prompt.md"],
    keep_answers=True,
)
