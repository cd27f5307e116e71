"""`digline history`, on real git repositories."""

import json
import shutil
from pathlib import Path

import pytest

from digline.report.charts import build_trend
from tests.support.git import commit, git

RELEASED = sorted((Path(__file__).parents[1] / "release" / "data").glob("*/*/stored/*/baselines/*/*.json"))
HOSTILE = "<img src=x onerror=alert(1)> \x1b[2J\r%s `é`"
CASES = '[Case(c, label="positive") for c in "abcd"] + [Case("watch", label="positive", canary=True)]'
SETTINGS = 'artifacts=["prompt.md"], samples=2, min_agreement=1'
TARGET = """
    def target(case):
        return Response(look_up(case), cost_usd=0.001 if case.id == "a" else 0.003)
"""


def rewrite(path, model=None, case=None, score=None):
    """Edits a baseline's text in place, so that git can merge it."""
    text = path.read_text()
    if model:
        text = json.dumps({**json.loads(text), "reported_config": {"model": model}}, indent=1)
    if case:
        head, name, tail = text.partition(f'"{case}": {{')
        text = head + name + tail.replace('"score": 0.9', f'"score": {score}', 1)
    path.write_text(text)


def column(said, key):
    assert said.status == 0, said.err
    return [each[key] for each in said.json["commits"]]


@pytest.fixture
def committed(repository):
    repository.suite("rubric()", settings='environments=["prod"]')
    repository.promote()
    commit("first")
    return repository


def test_each_commit_has_its_scores_cost_and_changes_in_every_form(repository, digline):
    checks = 'rubric({}), CostBudget(0.01, 0.1), Recall("llm_rubric", "1/4", 0)'
    repository.write("prompt.md", "Be brief.\n")
    repository.suite(checks.format(0.5), CASES, SETTINGS, TARGET)
    repository.answer(d="ok 0.1", watch="ok 0.6")
    repository.promote()
    rewrite(repository.baseline(), model="small")
    commit("first")
    repository.write("prompt.md", "Be <b>secretive</b>.\n")
    commit("the baseline is untouched")
    repository.suite(checks.format(0.6), CASES, SETTINGS, TARGET)
    repository.answer(d="ok 0.7", watch="ok 0.6")
    repository.promote()
    rewrite(repository.baseline(), model="large")
    commit(HOSTILE)

    said = digline("history", "--json")
    assert column(said, "commit") == git("log", "--format=%H", "--", ".digline").split()
    assert column(said, "subject") == [HOSTILE, "first"]
    assert [each["llm_rubric"] for each in column(said, "checks")] == [
        {"mean": 0.85, "pass_rate": 1.0, "cases": 4},
        {"mean": 0.7, "pass_rate": 0.75, "cases": 4},
    ]
    assert [each["recall"]["score"] for each in column(said, "aggregates")] == [1.0, 0.75]
    assert (column(said, "cost_per_case_usd"), column(said, "model")) == ([0.0025] * 2, ["large", "small"])
    assert column(said, "carried_over") == [{"rows": 7, "total": 9}, None]

    _, _, newest, oldest, note, page = digline("history", "-o", "history.html").out.splitlines()
    assert "2026-03-02  4      0.850 (100%)" in newest and "0.700 (75%)" in oldest and "$0.0025" in oldest
    assert newest.endswith(
        "\\x1b[2J\\r%s `é` [`prompt.md` +1 -1 lines; `model` small -> large; "
        "7 of 9 rows carried over unchanged; check `llm_rubric` edited]"
    )
    assert said.json["notes"] == [note] and "within tolerance" in note
    html = Path(page).read_text()
    assert html.count("<svg") == 4 and "secretive" in html and "&lt;img src=x" in html
    assert "7 of 9 rows carried over unchanged" in html
    assert "<img" not in html and "<b>secretive" not in html

    repository.write("pytest.ini", "[pytest]\ndigline_redact = true\n")
    shown = [digline("history", "-o", page).out, digline("history", "--json").out, Path(page).read_text()]
    assert all("0.85" in each and "prompt.md" in each for each in shown)
    assert not any(word in each for each in shown for word in ("secretive", "brief", "onerror"))


def test_renames_are_followed_and_a_copy_is_not(committed, digline):
    shutil.copy(committed.baseline(), committed.baseline("prod"))
    rewrite(committed.baseline(), case="a", score=0.8)  # Git takes `prod` for a copy, or for `dev` renamed.
    commit("add prod")
    rewrite(committed.baseline("prod"), case="a", score=0.7)
    commit("prod only")
    folder = committed.path / "évals [1]"
    folder.mkdir()
    git("mv", "suite.py", "answers.json", ".digline", folder.name)
    dev, prod = sorted(folder.glob(".digline/acme/baselines/desk/*.json"))
    texts = prod.read_text(), dev.read_text()
    dev.write_text(texts[0])  # Each is now most like the other's old file.
    prod.write_text(texts[1])
    commit("move the folder")
    suite = f"{folder.name}/suite.py"
    history = ("history", "--json", "--suite", suite)
    committed.edit(suite, "name='desk'", "name='help'")
    assert column(digline(*history), "subject") == ["move the folder", "add prod", "first"]
    dev.parent.rename(dev.parent.with_name("help"))
    commit("rename the suite")
    committed.edit(suite, 'environment="dev"', 'environment="local"')
    committed.write(f"{folder.name}/answers.json", json.dumps(dict.fromkeys("abc", "ok 0.6")))
    committed.promote()
    commit("rename the environment")

    said = digline(*history)
    both = ["rename the suite", "move the folder"]
    assert column(said, "subject") == ["rename the environment", *both, "add prod", "first"]
    assert column(said, "moved_from")[2:] == [".digline/acme/baselines/desk/dev.json", None, None]
    assert column(digline(*history, "--env", "prod"), "subject") == [*both, "prod only", "add prod"]


def test_another_suite_that_takes_the_place_of_one_starts_anew(committed, digline):
    shutil.rmtree(committed.path / ".digline")
    committed.suite("rubric()", cases="xyz", name="other")
    committed.promote()
    commit("another suite")
    assert column(digline("history", "--json"), "subject") == ["another suite"]


def test_both_sides_of_a_merge_are_read_although_one_renamed_the_file(committed, digline):
    git("checkout", "-qb", "side")
    committed.edit("suite.py", "name='desk'", "name='help'")
    committed.baseline().parent.rename(committed.baseline(name="help").parent)
    rewrite(committed.baseline(name="help"), case="a", score=0.6)
    commit("side")
    git("checkout", "-q", "main")
    rewrite(committed.baseline(), case="c", score=0.75)
    commit("main")
    git("merge", "-qm", "merge", "side")
    said = digline("history", "--json")
    subjects, means = column(said, "subject"), [each["llm_rubric"]["mean"] for each in column(said, "checks")]
    assert dict(zip(subjects, means, strict=True)) == {"merge": 0.75, "main": 0.85, "side": 0.8, "first": 0.9}
    assert (len(subjects), subjects[0], subjects[-1]) == (4, "merge", "first")


def test_unreadable_versions_are_named_and_passed_over(committed, digline):
    path = committed.baseline()
    rewrite(path, model="small")
    commit("small")
    whole = path.read_text()
    for name, text in {"damaged": whole.replace('"pass"', '"private"'), "newer": '{"format": 99}'}.items():
        path.write_text(text)
        commit(name)
    path.unlink()
    commit("deleted")
    assert column(digline("history", "--json"), "state")[0] == "deleted"
    path.write_text(whole.replace("small", "large"))
    commit("restored")
    rewrite(path, model="not committed")

    said = digline("history", "--json", "-o", "history.html")
    assert column(said, "state") == ["read", "deleted", "newer", "damaged", "read", "read"]
    assert [(each["before"], each["now"]) for each in column(said, "differences")[0]] == [("small", "large")]
    text = digline("history").out
    assert all(words in text for words in ("Upgrade digline", "was deleted", "cannot be read: case `a`"))
    assert "are not committed" in text and text.count("add a `cost_budget` check") == 1
    assert "case `a`" not in digline("history", "--redact").out


def test_every_released_baseline_is_read(committed, digline):
    for released in RELEASED:
        shutil.copy(released, committed.baseline())
        commit(released.parent.name)
    said = digline("history", "--json", "-o", "history.html")
    assert column(said, "state") == ["read"] * (len(RELEASED) + 1)
    provider = next(each for each in said.json["commits"] if each["subject"] == "provider")
    assert (provider["cost_per_case_usd"], provider["model"]) == (0.0004, "claude-haiku-4-5")
    assert provider["checks"]["llm_rubric"] == {"mean": 0.9, "pass_rate": 1.0, "cases": 2}


def test_a_shallow_clone_says_so(committed, digline):
    rewrite(committed.baseline(), model="large")
    commit("second")
    git("clone", "-q", "--depth=1", committed.path.as_uri(), "clone")
    said = digline("history", "--suite", "clone/suite.py", "--json", "-o", "history.html")
    assert column(said, "subject") == ["second"] and said.json["shallow"]
    assert "git fetch --unshallow" in digline("history", "--suite", "clone/suite.py").out
    assert "git fetch --unshallow" in Path("history.html").read_text()


def test_refusals_say_what_to_do(repository, digline, monkeypatch):
    def refusal(*arguments):
        said = digline("history", *arguments)
        assert (said.status, said.out) == (64, "")
        return said.err

    repository.suite()
    assert "Record one with `pytest --digline-promote`" in refusal()
    commit("no baseline")
    repository.promote()
    assert "dev.json has never been committed" in refusal()
    assert "must end in .html" in refusal("-o", "history.md")
    shutil.rmtree(repository.path / ".git")
    assert "is in no git repository" in refusal()
    monkeypatch.setenv("PATH", str(repository.path))
    assert "Install git" in refusal()


@pytest.mark.parametrize(
    ("values", "is_score", "span"),
    [
        ([0.817, 0.8], True, (0.8, 0.9)),
        ([1.0], True, (0.9, 1)),
        ([0.0], True, (0, 0.1)),
        ([0.0], False, (0, 1)),
    ],
)
def test_a_trend_has_a_range_even_if_nothing_moved(values, is_score, span):
    trend = build_trend([values], is_score=is_score)
    assert (trend.low, trend.high) == span


def test_a_trend_runs_from_oldest_to_newest_and_leaves_gaps_open():
    [stretches] = build_trend([[4.0, 2.0, None, None, 1.0]], is_score=False).lines
    assert [[(each.x, each.y) for each in line] for line in stretches] == [[(1, 1), (0.75, 0.5)], [(0, 0.25)]]
