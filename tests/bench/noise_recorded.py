"""Systems that resample recorded scores.

A file is JSON with `systems`, which maps a model to one value an item: its passes out of `trials` when `kind`
is "pass/fail", or else a list of its scores on `scale`. A value or a score may be null.

A `.jsonl` file has a line for each question, with its `expected` answer and the raw `responses` of several
runs, each a JSON object with an `Answer`. Those are replayed in their order, and then from the start again.
"""

import itertools
import json
import math
import random
from collections import Counter
from statistics import fmean as mean


def choose_items(rng, items, count):
    """Returns so many items. None comes twice until all have come."""
    chosen = []
    while len(chosen) < count:
        chosen += rng.sample(items, min(len(items), count - len(chosen)))
    return chosen


def make_replay(path, cases, judge_errs=None):
    """Returns a system that replays raw answers. A fall is the share of samples that fail.

    With `judge_errs`, a judge marks them, and is wrong on that share of its calls.
    """
    items = []
    for line in path.read_text(encoding="utf-8").splitlines():
        item = json.loads(line)
        expected = item["expected"].strip("()")
        items.append([(text, float(_read_answer(text) == expected)) for text in item["responses"]])
    chosen = []

    def system(rng, index):
        if index == 0:
            chosen[:] = choose_items(rng, items, cases)
        return _Replay(rng, chosen[index], judge_errs)

    return system


class _Replay:
    def __init__(self, rng, answers, judge_errs):
        self._rng, self._answers, self._judge_errs = rng, itertools.cycle(answers), judge_errs

    def __call__(self, fall=0.0):
        text, score = ("broken", 0.0) if self._rng.random() < fall else next(self._answers)
        if self._judge_errs is None:
            return score
        return text, lambda: 1 - score if self._rng.random() < self._judge_errs else score


def _read_answer(text):
    try:
        return str(json.loads(text)["Answer"]).strip("()")
    except (ValueError, KeyError):
        return None


class Recording:
    def __init__(self, path):
        data = json.loads(path.read_bytes())
        self.name, self.is_pass_fail = path.stem, data["kind"] == "pass/fail"
        self.models = {
            model: [self._read(each, data) for each in items] for model, items in data["systems"].items()
        }

    def _read(self, value, data):
        if value is None:
            return []
        if self.is_pass_fail:
            return [1.0] * value + [0.0] * (data["trials"] - value)
        low, high = data["scale"]
        return [round((score - low) / (high - low), 6) for score in value if score is not None]

    def make_system(self, model, cases, instead=None, steady=0):
        """Returns a system. Each trial takes other items, the first `steady` always passing.

        A fall is the share of samples that fail; with `instead`, any fall puts that model in the first one's
        place.
        """
        own, other = self.models[model], self.models[instead or model]
        items = [index for index, scores in enumerate(own) if scores and other[index]]
        chosen = []

        def system(rng, index):
            if index == 0:
                first = rng.sample([item for item in items if min(own[item]) == 1], steady)
                chosen[:] = first + choose_items(rng, items, cases - steady)
            item = chosen[index]
            if instead:
                return lambda fall=0.0: rng.choice((other if fall else own)[item])
            return lambda fall=0.0: 0.0 if rng.random() < fall else rng.choice(own[item])

        return system

    def bound_power(self, model, instead, cases, samples=3, alpha=0.05, trials=100_000):
        """Returns how often the best possible gate is red when `instead` replaces `model`. Pass/fail only.

        That gate knows how the two models' pass rates are paired over the whole source. Of each case it sees
        the baseline's `samples`, and today's true rate, as if calls were free. By the Neyman-Pearson lemma,
        no test with so few false alarms beats its likelihood ratio.
        """
        unchanged, swapped = Counter(), Counter()
        for own, other in zip(self.models[model], self.models[instead], strict=True):
            if not (own and other):
                continue
            rate = mean(own)
            for passes in range(samples + 1):
                chance = math.comb(samples, passes) * rate**passes * (1 - rate) ** (samples - passes)
                unchanged[passes, rate] += chance
                swapped[passes, mean(other)] += chance
        sights, rng = list(unchanged | swapped), random.Random(0)
        ratios = [math.log((swapped[sight] or 1e-12) / (unchanged[sight] or 1e-12)) for sight in sights]

        def draw_runs(chances):
            weights = list(itertools.accumulate(chances[sight] for sight in sights))
            return sorted(math.fsum(rng.choices(ratios, cum_weights=weights, k=cases)) for _ in range(trials))

        limit = draw_runs(unchanged)[round(trials * (1 - alpha))]
        return mean(ratio >= limit for ratio in draw_runs(swapped))
