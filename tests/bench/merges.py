"""How often git's own merge joins the baselines of two branches: `python -m tests.bench.merges [PAIRS]`.

Each branch really promotes. A clean merge must give the baseline that promoting the joined suite would.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from digline.load.loader import load_suite
from digline.store.baselines import read_baseline
from tests.support.engine import run_suite

SUITE = """
import json
from pathlib import Path
from digline.core import *
from digline.run import *

answers = json.loads(Path(__file__).with_name("answers.json").read_text())

def target(case):
    return answers[case.id]

mean = [Mean(over="x", threshold=0.01, tolerance=0)] if {aggregate} else []
suite = Suite(
    tenant="acme", environment="dev", name="desk", samples=1,
    assertions=[Contains("x", name="x"), Contains("y", name="y"), *mean],
    cases=[Case(name, vars=dict(q=name)) for name in answers],
)
"""
WORDS = ["refund", "late", "parcel", "invoice", "login", "reset", "cancel", "gift", "size", "tax", "stock"]


def add_numbered(random, ids):
    first = len(ids) + random.randrange(1, 900)
    return {f"case-{first}": "x y"}, {f"case-{first + 1}": "y"}


def add_named(random, ids, count=1):
    names = random.sample([f"{first}-{second}" for first in WORDS for second in WORDS], 2 * count)
    return dict.fromkeys(names[:count], "x y"), dict.fromkeys(names[count:], "y")


def add_three(random, ids):
    return add_named(random, ids, 3)


def change_neighbours(random, ids):
    first = random.randrange(len(ids) - 1)
    return {ids[first]: "y"}, {ids[first + 1]: "y"}


def change_one_case(random, ids):
    case = random.choice(ids)
    return {case: "y"}, {case: "x"}


def try_pair(folder, size, aggregate, change, seed):
    """Returns whether git merged the pair."""
    (folder / "suite.py").write_text(SUITE.format(aggregate=aggregate))
    (folder / ".git").mkdir()  # Marks the top of the project.
    path = folder / ".digline/acme/baselines/desk/dev.json"

    def run(answers, **settings):
        (folder / "answers.json").write_text(json.dumps(answers))
        return run_suite(load_suite(folder / "suite.py"), **settings)

    chance = random.Random(seed)
    base = {f"case-{number}": "x y" for number in range(size)}
    run(base, promote=True)
    (folder / "base").write_bytes(path.read_bytes())
    changes = change(chance, sorted(base))
    for name, changed in zip(("ours", "theirs"), changes, strict=True):
        run(base | changed, promote=True)
        (folder / name).write_bytes(path.read_bytes())
        path.write_bytes((folder / "base").read_bytes())
    merged = subprocess.run(
        ["git", "merge-file", "-p", "ours", "base", "theirs"], cwd=folder, capture_output=True
    )
    if merged.returncode:
        return False

    answers = base | changes[0] | changes[1]
    for case in changes[0].keys() & changes[1].keys():
        answers[case] = "neither"
    path.unlink()
    run(answers, promote=True)
    assert read_baseline(merged.stdout) == read_baseline(path.read_bytes()), "it is not the joined suite's"
    return True


def main(pairs):
    for change in (add_numbered, add_named, add_three, change_neighbours, change_one_case):
        for size in (8, 100):
            for aggregate in (False, True):
                clean = 0
                for seed in range(pairs):
                    with tempfile.TemporaryDirectory() as folder:
                        clean += try_pair(Path(folder), size, aggregate, change, seed)
                print(
                    f"{change.__name__}, {size} cases, aggregate {aggregate}: {clean} of {pairs}", flush=True
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
