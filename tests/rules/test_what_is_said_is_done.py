"""Over random suites, runs and choices, what changes in the baseline file is exactly what was shown.

The files are compared here, so that the test shares no code with the list that it checks.
"""

import io
import json
import random
import re
import shlex
import shutil
import sys
from collections import Counter

import pytest

from digline.cli import main
from digline.store.baselines import read_baseline

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SEEDS = range(8)
MEAN = 'Mean("llm_rubric", threshold=0.3, tolerance=0.01)'


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("no Chromium or Chrome on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def digline(project, capfd, monkeypatch):
    def run(*arguments, keys=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(keys))
        capfd.readouterr()
        return main(arguments), "".join(capfd.readouterr())

    return run


def make_changes(project, seed):
    """Promotes a suite, changes it and its answers, and runs it. Returns the dice."""
    dice = random.Random(seed)
    settings = f"keep_answers={seed % 4 != 3}, "
    if seed % 2:
        settings += 'false_alarms="1/20", '

    def write(checks, questions):
        cases = ", ".join(f"Case({case!r}, vars={{'q': {asked!r}}})" for case, asked in questions.items())
        project.suite(", ".join(checks), f"[{cases}]", settings)

    def answer(scores):
        return f"{dice.choice(['good', 'good', 'good too', 'bad'])} ok {dice.choice(scores)}"

    checks = ['Contains("good")', "rubric(tolerance=0.15)", MEAN]
    questions = dict.fromkeys("abcdefgh", "why?")
    answers = {case: answer([0.7, 0.8, 0.9]) for case in questions}
    write(checks, questions)
    project.answer(answers)
    assert project.promote().status == 0

    if dice.random() < 0.4:
        del questions["h"]
    if dice.random() < 0.4:
        questions["g"] = "why not?"
    if dice.random() < 0.4:
        questions["i"] = "when?"
    if dice.random() < 0.3:
        checks.append('Regex("ok")')
    if dice.random() < 0.2:
        checks[0] = 'Contains("goo")'
    for case in dice.sample(sorted(questions), 5):
        answers[case] = answer([0.2, 0.6, 0.7, 0.8, 1])
    write(checks, questions)
    project.answer(answers)
    project.run("--digline-report=report.html")
    return dice


def read_parts(data):
    """Returns each entry, kept answer and rule of a file, under its label and what else tells it apart."""
    file = json.loads(data)
    suite = [file.get(key) for key in ("file", "rules", "artifacts", "reported_config", "rates")]
    parts = {("@run::baseline",): suite}
    # The file may leave an aggregate's score to be computed from its cases' entries.
    for entry in read_baseline(data).aggregates.values():
        parts[f"@run::{entry.check}", entry.identity] = entry
    for case, held in file["cases"].items():
        for key in held.keys() & {"rule", "answer"}:
            parts[(f"{case}::@{key}",)] = held[key]
        for entry in held.get("entries", ()):
            entry.pop("answer", None)
            entry.pop("promoted", None)  # The run's figures are only stored there.
            parts[f"{case}::{entry['check']}", entry["identity"]] = entry
    return parts


def undo(project, before):
    """Puts the baseline back, and returns what had been done to it."""
    old, new = read_parts(before), read_parts(project.baseline().read_bytes())
    project.baseline().write_bytes(before)
    done = []
    for key in old.keys() | new.keys():
        if old.get(key) != new.get(key):
            done.append(("added" if key not in old else "changed" if key in new else "removed", key[0]))
    return sorted(done)


def list_shown(text):
    return sorted(re.findall(r"^ *(added|changed|removed) (\S+::\S+)", text, re.MULTILINE))


def assert_counted(text, done):
    said = Counter()
    for count, part, action in re.findall(r"(\d+) (entr|kept answer|rule)\w* (added|changed|removed)", text):
        said[part, action] += int(count)
    parts = {"@answer": "kept answer", "@rule": "rule", "baseline": "rule"}
    assert said == Counter((parts.get(label.split("::")[1], "entr"), action) for action, label in done)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_page_and_its_command_show_what_is_written(project, tab, digline, seed):
    dice = make_changes(project, seed)
    before = project.baseline().read_bytes()
    tab.goto((project.path / "report.html").as_uri())
    names = tab.evaluate("[...new Set([...document.querySelectorAll('.tick[value]')].map(box => box.value))]")
    run_wide = [[name] for name in names if name.startswith("@run")]
    some = [dice.sample(names, dice.randint(1, len(names))) for _ in range(5)]
    written = 0
    for ticked in [names, *run_wide, *some]:
        tab.reload()
        for name in ticked:
            tab.locator(f'.tick[value="{name}"]').first.evaluate("box => box.click()")
        counts, listed = (tab.locator(f".plan {tag}").text_content() for tag in ("summary", "p"))
        status, said = digline(*shlex.split(tab.locator(".accept textarea").input_value())[1:])
        done = undo(project, before)
        assert list_shown(said) == done
        if status:
            assert not done
            assert len(ticked) > 1 or "green" not in said
            continue
        written += bool(done)
        assert_counted(re.search("Accepted .*", said)[0], done)
        assert_counted(counts, list_shown(listed))
        if "at most" in counts:
            assert seed % 2 and 1 < len(ticked) < len(names)
            assert {label for _, label in done} <= {label for _, label in list_shown(listed)}
        else:
            assert list_shown(listed) == done, ticked
    assert written


@pytest.mark.parametrize("seed", SEEDS)
def test_review_and_whole_promotions_show_what_is_written(project, digline, seed):
    dice = make_changes(project, seed)
    before = project.baseline().read_bytes()
    for _ in range(3):
        _, said = digline("review", keys="y" + "".join(dice.choices("yn", k=60)))
        done = undo(project, before)
        if done:
            plan, _, closing = said.rpartition("To be written")[2].partition("was written")
            assert list_shown(plan) == done
            assert_counted(closing, done)

    key = re.search(r"baseline (\w+)", digline("review")[1])[1]
    _, said = digline("promote", "--run", "latest", "--replacing", key)
    assert list_shown(said) == undo(project, before) != []
    for selected in ("suite.py::@run::mean", "suite.py"):
        said = project.promote(selected).text
        assert_counted("".join(re.findall("Written: .*", said)), undo(project, before))


@pytest.mark.parametrize("is_large", [False, True])
def test_a_groups_aggregate_shows_the_entries_that_it_takes_along(
    project, tab, digline, monkeypatch, is_large
):
    if is_large:
        monkeypatch.setattr("digline.gate.previews._MOST_PLANNED_CASES", 0)
    cases = "[Case(f'c{n}', group=f'g{n % 2}') for n in range(12)]"
    mean = MEAN.replace(")", ", by_group=True)")
    project.suite(f"rubric(tolerance=0.15), {mean}", cases, 'false_alarms="1/20"')
    project.promote()
    before = project.baseline().read_bytes()
    project.answer({f"c{n}": "ok 0.8" for n in range(12)})
    project.run("--digline-report=report.html")
    tab.goto((project.path / "report.html").as_uri())
    tab.locator('.tick[value="@run::mean[group=g0]"]').first.evaluate("box => box.click()")
    assert ("at most" in tab.locator(".plan summary").text_content()) == is_large
    shown = set(list_shown(tab.locator(".plan p").text_content()))
    assert shown >= {("changed", f"c{n}::llm_rubric") for n in range(0, 12, 2)}
    _, said = digline(*shlex.split(tab.locator(".accept textarea").input_value())[1:])
    assert "Accepted 1 row: 7 entries changed." in said
    assert len(undo(project, before)) == 7 and shown >= set(list_shown(said))


WAVERING = """
    asked = {}
    def target(case):
        asked[case.id] = asked.get(case.id, 0) + 1
        words, score = look_up(case).split("ok ")
        return f"{words}ok {float(score) + (int(case.id[1:]) + asked[case.id]) % 3 / 100:.2f}"
"""
DRIFT = "@run::drift[llm_rubric]"


@pytest.fixture
def entangled(project):
    """Four cases broke. With a thin entry of `contains`, the judge's drift has too small an alpha."""
    cases = "[Case(f'c{n}', group=f'g{n % 2}') for n in range(20)]"
    project.suite('Contains("good"), rubric(tolerance=0.1)', cases, 'false_alarms="1/50"', target=WAVERING)
    project.answer({f"c{n}": "good ok 0.85" for n in range(20)})
    project.promote()
    project.answer({f"c{n}": "bad ok 0.2" if n < 4 else "good ok 0.85" for n in range(20)})
    ran = project.run("--digline-report=report.html")
    assert DRIFT in ran.red
    return ran


def find_command(text):
    return shlex.split(re.findall(r"^ +digline (promote .*)", text, re.MULTILINE)[-1])


def test_every_way_to_accept_a_row_names_what_else_turns_green(project, entangled, digline):
    before = project.baseline().read_bytes()
    key = re.search(r"--digline-run=(\S+)", entangled.text)[1]
    replay = project.promote("suite.py::c0::contains", "--digline-replay", f"--digline-run={key}")
    refusals = [(replay.status, replay.text), digline("promote", "--run", key, "--row=c0::contains")]
    refusals.append(digline("promote", "--run", key, "--check=contains", "--group=g0"))
    refusals.append(digline("promote", "--run", key, f"--row={DRIFT}"))
    assert f"green:\n  {DRIFT}" in digline("review", "--run", key, "--row=c0::contains", keys="yn")[1]
    assert project.baseline().read_bytes() == before
    for status, said in refusals:
        assert status and DRIFT in find_command(said)
        assert digline(*find_command(said))[0] == 0 and undo(project, before)

    status, said = digline("promote", "--run", key, "--check=llm_rubric")
    assert status == 0 and "Accepted 5 rows" in said


@pytest.mark.parametrize("ticked", [["c0::contains"], [DRIFT], ["c0::contains", "c1::contains"]])
def test_the_page_names_and_adds_the_rows_that_its_command_needs(project, entangled, tab, digline, ticked):
    before = project.baseline().read_bytes()
    tab.goto((project.path / "report.html").as_uri())
    for name in ticked:
        tab.locator(f'.tick[value="{name}"]').first.evaluate("box => box.click()")
    command = shlex.split(tab.locator(".accept textarea").input_value())[1:]
    added = [word for word in command if "::" in word and word not in ticked]
    assert added and tab.locator(".needed").inner_text().endswith(": " + ", ".join(added))
    assert digline(*command)[0] == 0
    shown, done = list_shown(tab.locator(".plan p").text_content()), undo(project, before)
    assert shown == done if len(ticked) == 1 else set(shown) >= set(done)


@pytest.fixture
def half_accepted(project, digline):
    project.suite('Contains("good"), rubric(), Regex("day")', "a", "keep_answers=True")
    project.answer(a="a good day ok 0.9")
    project.promote()
    project.answer(a="a bad day ok 0.2")
    project.run()
    status, said = digline("promote", "--run", "latest", "--row", "a::contains")
    assert status == 0, said
    return project


def test_a_row_that_was_not_accepted_shows_the_answer_of_its_own_entry(half_accepted, digline):
    project = half_accepted
    stored = project.baseline().read_text()
    assert (stored.count("a good day"), stored.count("a bad day")) == (1, 1)
    ran = project.run("--digline-report=report.json")
    assert ran.red == ["a::llm_rubric"] and re.search("before +a good day", ran.text)
    rows = json.loads((project.path / "report.json").read_text())["suites"][0]["rows"]
    assert [row["entry_answer"] for row in rows] == [None, "a good day ok 0.9", None, None]
    assert "[-good-]{+bad+}" in digline("review", keys="n")[1]

    reports = [f"--digline-report=redacted.{suffix}" for suffix in ("html", "json", "md")]
    assert "a good day" not in project.run("--digline-redact", *reports).text
    assert not any("a good day" in path.read_text() for path in project.path.glob("redacted.*"))

    project.promote()
    stored = project.baseline().read_text()
    assert (stored.count("a good day"), stored.count("a bad day")) == (0, 1)


def test_the_page_sets_a_row_beside_the_answer_of_its_own_entry(half_accepted, tab):
    half_accepted.run("--digline-report=report.html")
    tab.goto((half_accepted.path / "report.html").as_uri())
    evidence = tab.locator(".attention .evidence").first
    assert "a good day ok 0.9" in evidence.text_content()
    assert "as in the baseline" not in evidence.text_content()
