"""Judges for `Pairwise`."""

import re

from digline.core import PairReply
from tests.support.prompts import find_fenced_data


def prefer_higher(prompt):
    """The answer whose first number is higher wins."""
    first, second = (float(re.search(r"\d+(\.\d+)?", each)[0]) for each in find_fenced_data(prompt)[-2:])
    winner = "tie" if first == second else "first" if first > second else "second"
    return PairReply(winner, f"{first:g} against {second:g}", cost_usd=0.01)
