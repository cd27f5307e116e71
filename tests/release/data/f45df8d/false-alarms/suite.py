"""A noisy application under `false_alarms`: confirmed falls, dips, drift rows and an aggregate."""

import os
import random
from collections import Counter

from digline import Accuracy, Calibration, Case, Contains, CostBudget, JudgeReply, LlmRubric, Mean, Response, Suite

asked = Counter()


def target(case):
    worse = os.environ["APP"] == "worse"
    asked[case.id] += 1
    chance = random.Random(f"{case.id} {asked[case.id]} {worse}")
    broken = worse and case.id in ("q1", "q2")
    quality = min(1, chance.gauss(0.3 if broken else 0.76 if worse else 0.8, 0.06))
    word = "wrong" if broken or chance.random() < 0.04 else "right"
    cost = round(chance.uniform(0.002, 0.003), 5)
    return Response(f"Answer: {word} {quality:.2f} .", input=case.id, cost_usd=cost, latency_ms=80)


def grader(prompt):
    return JudgeReply(float(prompt.split("Answer: ")[1].split()[1]), "As it says.")


grader.coordinate = "acme/grader"

suite = Suite(
    "lido",
    "dev",
    "false-alarms",
    [
        Contains("right", threshold=0.6),
        Contains("Answer", name="format"),
        LlmRubric("Is it good?", grader, 0.5, 0.05),
        CostBudget(0.01, 0.05),
        Accuracy("contains", 0.7, 0.05),
        Mean("llm_rubric", 0.6, 0.02),
    ],
    [
        *(Case(f"q{n}", label="positive" if n % 2 else "negative") for n in range(12)),
        Case("canary", canary=True),
        Case("ruler", calibration=Calibration("Answer: fixed 0.50 .", "llm_rubric", 0.4, 0.6, input="fixed")),
    ],
    samples=3,
    min_agreement="2/3",
    false_alarms="1/20",
    counted_only=["contains"],
    never_noise=["format"],
)
