"""Simulated systems. A case is a function that draws one score."""

STEP = 0.05


def _on_the_scale(score):
    return round(min(max(round(score / STEP), 0), 20) * STEP, 2)


def graded(rng, index):
    """Means from 0.72 to 0.88, standard deviations from 0.03 to 0.08, scores in steps of 0.05."""
    centre, deviation = rng.uniform(0.72, 0.88), rng.uniform(0.03, 0.08)
    return lambda fall=0.0: _on_the_scale(rng.gauss(centre - fall, deviation))


def skewed(rng, index):
    """The same, but one draw in 20 scores 0.3 lower."""
    draw = graded(rng, index)
    return lambda fall=0.0: draw(fall + (0.3 if rng.random() < 1 / 20 else 0))


def two_moods(rng, index):
    """A good answer or a poor one, about evenly, with a little jitter on each."""
    good = rng.uniform(0.3, 0.7)
    return lambda fall=0.0: _on_the_scale(rng.gauss((0.9 if rng.random() < good else 0.6) - fall, 0.02))


def uneven(rng, index):
    """Nine cases in ten are all but steady; the tenth is very noisy."""
    deviation = 0.15 if index % 10 == 9 else 0.01
    return lambda fall=0.0: _on_the_scale(rng.gauss(0.7 - fall, deviation))


def breaking(rng, index):
    """Graded, but a fall is the share of samples that score 0."""
    draw = graded(rng, index)
    return lambda fall=0.0: 0.0 if rng.random() < fall else draw()


def one_erratic(rng, index):
    """Graded, but one case has always scored 0 on half its samples, which its baseline may not show."""
    draw = breaking(rng, index)
    return lambda fall=0.0: draw(0.5 if index == 0 else 0.0)


def two_scores(rng, index):
    """A judge that gives 0.8, or 0.9 three times in ten."""
    return lambda fall=0.0: _on_the_scale((0.9 if rng.random() < 0.3 else 0.8) - fall)


def on_the_threshold(rng, index):
    """Graded scores whose mean is just under the threshold of 0.3."""
    return lambda fall=0.0: round(rng.gauss(0.29 - fall, 0.05), 3)


def _passing(rng, rate):
    return lambda fall=0.0: float(rng.random() < rate - fall)


def pass_fail(rng, index):
    """Four cases in five always pass, and the fifth passes nine times in ten."""
    return _passing(rng, 0.9 if index % 5 == 4 else 1.0)


def coin(rng, index):
    """Every case has a pass rate of its own, anywhere from never to always."""
    return _passing(rng, rng.random())


def mostly_failing(rng, index):
    """The worst rate for the rule that a row which fails every draw is red."""
    return _passing(rng, 0.16)


def five_point_judge(rng, index):
    """A judge's marks from 1 to 5. Most cases have one usual mark, and any other now and then."""
    usual = rng.choice([0.25, 0.5, 0.75, 0.75, 1.0, 1.0, 1.0])
    marks = [0.0, 0.25, 0.5, 0.75, 1.0]
    weights = [
        rng.gammavariate(3 if mark == usual else 0.4 if abs(mark - usual) < 0.3 else 0.05, 1)
        for mark in marks
    ]
    return lambda fall=0.0: max(rng.choices(marks, weights)[0] - fall, 0.0)


def hard_benchmark(rng, index):
    """Pass rates that gather near 0 and 1, as those of public benchmarks do."""
    return _passing(rng, rng.betavariate(0.5, 0.3))


def nearly_steady(rng, index):
    """Every case fails now and then, so few show it in the baseline."""
    return _passing(rng, 0.97)


def seldom_failing(rng, index):
    return _passing(rng, 0.99)


def judged(verdicts, repeats):
    """Returns a system whose cases each have a usual answer, which they give this share of the time.

    Other answers are one of two more, or new. A judge's score on each is drawn as a case's is in `verdicts`,
    so even the same answer wavers. An answer that has fallen is always new.
    """

    def system(rng, index):
        known = [verdicts(rng, index) for _ in range(3)]

        def draw_answer(fall=0.0):
            which = 0 if rng.random() < repeats else rng.randrange(1, 4)
            if fall or which == 3:
                return f"new {rng.random()}", lambda: known[0](fall)
            return f"known {which}", known[which]

        return draw_answer

    return system


def deterministic(rng, index):
    score = _on_the_scale(rng.uniform(0.5, 1))
    return lambda fall=0.0: round(score - fall, 2)
