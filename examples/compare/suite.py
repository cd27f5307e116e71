"""Three spelling correctors, to set side by side: `pytest --digline-compare=dev,mini,v2`.

They stand in for models, so the example needs no key. Their prices are made up.
"""

import random

from rapidfuzz.distance import OSA, Hamming, Levenshtein

from digline import Case, Equals, Response, Suite

TEXT = """
    angel angle bread beard broad board cloud could dairy diary
    quiet quite sacred scared silver sliver trail trial united untied
"""
WORDS = TEXT.split()

# How each measures the distance between two words, and its price in dollars a letter.
CORRECTORS = {"dev": (Levenshtein, 0.0004), "mini": (Hamming, 0.0001), "v2": (OSA, 0.0005)}


def target(case, digline_env):
    measure, price = CORRECTORS[digline_env]
    typed = case.vars["typed"]
    return Response(min(WORDS, key=lambda word: measure.distance(typed, word)), cost_usd=price * len(typed))


def make_cases():
    chance = random.Random(1)
    for word in WORDS:
        at = 1 + int(chance.random() * (len(word) - 2))
        slips = {
            "dropped": word[:at] + word[at + 1 :],
            "doubled": word[:at] + word[at - 1 :],
            "swapped": word[:-2] + word[-1] + word[-2],
        }
        for slip, typed in slips.items():
            yield Case(f"{word}-{slip}", vars={"typed": typed}, expected=word)


suite = Suite(
    "inkwell",
    "dev",
    "spelling",
    [Equals(name="correct")],
    list(make_cases()),
    environments=["mini", "v2"],
)
