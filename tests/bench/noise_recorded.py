"""Systems that resample recorded scores.

A file is JSON with `systems`, which maps a model to one value an item: its passes out of `trials` when `kind`
is "pass/fail", or else a list of its scores on `scale`. A value or a score may be null.
"""

import json

MOST_CASES = 100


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

    def make_system(self, model, instead=None, steady=0):
        """Returns a system and its number of cases. Each trial takes other items, the first `steady` always
        passing.

        A fall is the share of samples that fail; with `instead`, any fall puts that model in the first one's
        place.
        """
        own, other = self.models[model], self.models[instead or model]
        items = [index for index, scores in enumerate(own) if scores and other[index]]
        chosen = []

        def system(rng, index):
            if index == 0:
                first = rng.sample([item for item in items if min(own[item]) == 1], steady)
                chosen[:] = first + rng.sample(
                    [item for item in items if item not in first], min(len(items), MOST_CASES) - steady
                )
            item = chosen[index]
            if instead:
                return lambda fall=0.0: rng.choice((other if fall else own)[item])
            return lambda fall=0.0: 0.0 if rng.random() < fall else rng.choice(own[item])

        return system, min(len(items), MOST_CASES)
