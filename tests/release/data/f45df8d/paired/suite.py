"""`Pairwise` under `false_alarms`: approved answers, a sign test, masking and topped-up entries."""

import os
import random
import re
from collections import Counter

from digline import Case, Contains, PairReply, Pairwise, Response, Suite

asked = Counter()


def target(case):
    worse = os.environ["APP"] == "worse"
    asked[case.id] += 1
    number = int(case.id[1:])
    stars = 5 if not worse or number == 0 else 7 if number == 1 else 3
    wavers = number == 2 and random.Random(f"{asked[case.id]} {worse}").random() < 0.3
    contact = " Write to desk@example.org." if number == 3 else ""
    return Response(f"{stars} stars{'' if wavers else ', sure'}.{contact}", input=case.id, latency_ms=70)


def prefer_more_stars(prompt):
    first, second = map(int, re.findall(r"(\d) stars", prompt))
    winner = "tie" if first == second else "first" if first > second else "second"
    return PairReply(winner, f"{first} against {second}.", cost_usd=0.001)


prefer_more_stars.coordinate = "acme/stars"

suite = Suite(
    "lido",
    "dev",
    "paired",
    [Pairwise("Which is better?", prefer_more_stars), Contains("sure", threshold=0.5)],
    [Case(f"q{number}") for number in range(12)],
    samples=3,
    min_agreement="2/3",
    false_alarms="1/20",
    baseline_samples=8,
    keep_answers=True,
)
