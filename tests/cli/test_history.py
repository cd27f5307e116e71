"""`digline history`, on real git repositories."""

import json
import re
import shutil
from pathlib import Path

import pytest

from digline.report.charts import Trend
from tests.support.git import commit, git

RELEASED = sorted((Path(__file__).parents[1] / "release" / "data").glob("*/*/stored/*/baselines/*/*.json"))
HOSTILE = "<img src=x onerror=alert(1)> \x1b[2J\r%s `é`"
CASES = '[Case(c, label="positive") for c in "abcd"] + [Case("watch", label="positive", canary=True)]'
SETTINGS = 'artifacts=["prompt.md"], samples=2, min_agreement=1'
TARGET = """
    def target(case):
        cost = (0.001 if case.id == "a" else 0.003) / (4 if MODEL.endswith("mini") else 1)
        return Response(look_up(case), cost_usd=cost, model=MODEL)
    MODEL = "acme/small"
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


KEYS_OF_FORMAT_1 = (
    "commit date subject path moved_from state problem baseline_key cases model cost_per_case_usd checks "
    "aggregates differences carried_over edited_checks"
)


def column(said, key):
    assert said.status == 0, said.err
    return [each[key] for each in said.json["commits"]]


def figures(said, first, *keys):
    found = column(said, first)
    for key in keys:
        found = [(table or {}).get(key) for table in found]
    return found


def causes(digline):
    """What the terminal says of each commit, from its subject on."""
    _, heading, *lines = digline("history").out.splitlines()
    return [line[heading.index("subject") :] for line in lines if re.match(r"[0-9a-f]{8} ", line)]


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
    commit("first")
    repository.write("prompt.md", "Be <b>secretive</b>.\n")
    repository.suite(checks.format(0.6), CASES, SETTINGS, TARGET.replace("small", "large"))
    repository.answer(d="ok 0.7", watch="ok 0.6")
    repository.promote()
    commit(HOSTILE)

    said = digline("history", "--json")
    assert column(said, "commit") == git("log", "--format=%H", "--", ".digline").split()
    assert column(said, "subject") == [HOSTILE, "first"]
    assert figures(said, "checks", "llm_rubric") == [
        {"mean": 0.85, "pass_rate": 1.0, "cases": 4, "lacks": 0, "amount": None},
        {"mean": 0.7, "pass_rate": 0.75, "cases": 4, "lacks": 0, "amount": None},
    ]
    assert figures(said, "aggregates", "recall", "score") == [1.0, 0.75]
    assert figures(said, "aggregates", "recall", "passed") == [True, True]
    assert set(said.json["commits"][0]) >= set(KEYS_OF_FORMAT_1.split())
    assert column(said, "cost_per_case_usd") == [0.0025] * 2
    assert figures(said, "model") == ["acme/large", "acme/small"]

    _, _, newest, oldest, page = digline("history", "-o", "history.html").out.splitlines()
    assert (
        "2026-03-02  4      0.850 (100%), edited" in newest
        and "0.700 (75%)" in oldest
        and "$0.0025" in oldest
    )
    assert newest.endswith(
        "\\x1b[2J\\r%s `é` [`prompt.md` +1 -1 lines; `model` acme/small -> acme/large; "
        "check `llm_rubric` edited; check `recall` edited]"
    )
    html = Path(page).read_text()
    assert html.count("<svg") == 3 and "secretive" in html and "&lt;img src=x" in html
    assert "<img" not in html and "<b>secretive" not in html

    repository.write("pytest.ini", "[pytest]\ndigline_redact = true\n")
    shown = [digline("history", "-o", page).out, digline("history", "--json").out, Path(page).read_text()]
    assert all("0.85" in each and "prompt.md" in each for each in shown)
    assert not any(word in each for each in shown for word in ("secretive", "brief", "onerror"))


def test_through_months_of_work_each_commit_has_its_runs_figures_and_its_true_cause(repository, digline):
    long = "acme/" + "a-very-long-name-" * 5
    cases = {name: f"about {name}" for name in "bdfhk"}
    measured = {}

    def write(model):
        source = ", ".join(f"Case({name!r}, vars={{'q': {asked!r}}})" for name, asked in cases.items())
        settings = 'artifacts=["prompt.md"], keep_answers=True'
        repository.suite("rubric(0.5, 0.1)", f"[{source}]", settings, TARGET.replace("acme/small", model))

    def promote(subject):
        assert repository.promote("--digline-report=report.json").status == 0
        (report,) = json.loads(Path("report.json").read_text())["suites"]
        scores = [row["score"] for row in report["rows"] if row["case"]]
        spend = report["spend"]["target"]
        measured[subject] = pytest.approx(
            (sum(scores) / len(scores), spend["usd"] / spend["calls"]), abs=1e-6
        )
        commit(subject)

    repository.write(".gitignore", "*\n!*/\n!prompt.md\n!dev.json\n")  # Only these two take part in merges.
    repository.write("prompt.md", "Be brief.\n")
    write(long)
    repository.answer(b="first ok 0.6")
    promote("first")
    repository.write("prompt.md", "Be kind.\n")
    repository.answer(b="kinder ok 0.8", d="ok 0.85")
    promote("prompt")
    repository.write("prompt.md", "Be kind.\nBe quick.\n")
    commit("unpromoted")
    write(long + "mini")
    repository.answer(b="poor ok 0.55", d="ok 0.82")
    failed = repository.run()
    assert (
        failed.red == ["b::llm_rubric"]
        and failed.text.count(f"`model` changed from {long} to {long}mini") >= 2
    )
    promote("model")
    cases.update(c="about c", b2=cases.pop("b"), k="another")
    del cases["f"]
    write(long + "mini")
    repository.answer(b2="poor ok 0.55", d="ok 0.82")
    promote("cases")
    git("checkout", "-qb", "side")
    repository.answer(b2="good ok 1.0", d="ok 0.82")
    promote("side")
    git("checkout", "-q", "main")
    repository.answer(b2="poor ok 0.55", d="ok 0.82", k="ok 0.6")
    promote("main")
    git("merge", "-qm", "both", "side")
    write("acme/other")
    repository.answer(b2="good ok 1.0", d="ok 0.82", k="ok 0.6")
    promote("only the model")

    said = digline("history", "--json", "-o", "history.html")
    subjects = column(said, "subject")
    shown = zip(figures(said, "checks", "llm_rubric", "mean"), column(said, "cost_per_case_usd"), strict=True)
    by_subject = dict(zip(subjects, shown, strict=True))
    assert (by_subject.pop("unpromoted"), by_subject.pop("both")) == ((None, None), (0.86, None))
    assert by_subject == measured
    assert [bool(rows) for rows in figures(said, "carried_over", "rows")] == [
        subject == "both" for subject in subjects
    ]
    edit = column(said, "commit")[subjects.index("unpromoted")][:8]
    assert set(causes(digline)) == {
        f"only the model [`model` {long}mini -> acme/other]",
        "both [merge]",
        "main",
        "side",
        "cases [1 case added; 1 case removed; 1 case edited; 1 case renamed]",
        f"model [`model` {long} -> {long}mini; has `prompt.md` as edited in {edit}]",
        "unpromoted [`prompt.md` +1 -0 lines; no promotion]",
        "prompt [`prompt.md` +1 -1 lines]",
        "first",
    }
    html = Path("history.html").read_text()
    assert (html.count('<path class="cases"'), html.count('<circle class="carried"')) == (2, 1)

    for name in ("b::llm_rubric", "b2::*"):
        (row,) = digline("history", "--json", "--row", name).json["rows"]
        assert [
            (step["subject"], step["case"], step["score"], step["answer"]) for step in row["commits"]
        ] == [
            ("both", "b2", 1.0, "good ok 1.0"),
            ("side", "b2", 1.0, "good ok 1.0"),
            ("cases", "b2", 0.55, "poor ok 0.55"),
            ("model", "b", 0.55, "poor ok 0.55"),
            ("prompt", "b", 0.8, "kinder ok 0.8"),
            ("first", "b", 0.6, "first ok 0.6"),
        ]
    assert (
        "pass 0.800 as `b`  prompt [" in (text := digline("history", "--row=b2::*").out)
        and "| kinder" in text
    )
    assert "  removed  cases" in digline("history", "--row=f::*").out
    for form in ((), ("--json",)):
        hidden = digline("history", "--row=b2::*", "--redact", *form).out
        assert "0.8" in hidden and "kinder" not in hidden
    assert "has no row `z::*`" in digline("history", "--row=z::*").err


def test_what_is_not_a_whole_measurement_says_so_in_its_cell_and_is_not_plotted(committed, digline):
    committed.answer(a="ok 1.0")
    committed.promote("suite.py::a::llm_rubric")
    commit("one case")
    committed.answer(a="ok 1.0", b="ok 0.6", c="ok 0.6")
    committed.run()
    assert digline("promote", "--run=latest", "--row=b::llm_rubric").status == 0
    commit("one row")
    _, _, one_row, one_case, *_ = digline("history", "-o", "history.html").out.splitlines()
    assert "0.733 (100%), part accepted" in one_row and one_row.endswith("[1 row left red]")
    assert "1.000 (100%), 1 of 3" in one_case
    assert Path("history.html").read_text().count('<circle class="value"') == 2


def test_a_check_that_some_cases_do_without_says_how_many_it_is_over(repository, digline):
    cases = '[Case("a", label="positive"), Case("b", without=["llm_rubric"])]'
    repository.suite('Contains("ok"), rubric(), Recall("llm_rubric", "1/4", 0)', cases)
    repository.promote()
    commit("first")
    assert "0.900 (100%), 1 of 2  1.000, 1 of 2" in digline("history").out


def test_a_budget_shows_its_amount_once(repository, digline):
    target = TARGET.replace("model=MODEL", "model=MODEL, latency_ms=250")
    repository.suite("CostBudget(0.002, 0.1), LatencyBudget(1000, 0.1)", "abcd", target=target)
    repository.promote()
    commit("first")
    _, heading, line, _ = digline("history", "-o", "history.html").out.splitlines()
    assert "cost_budget" not in heading and "250 ms (100%)" in line and "$0.0025 (25%)" in line
    assert ">125 ms</text>" in Path("history.html").read_text()


def test_a_promotion_of_no_case_carries_the_last_figures_on(repository, digline):
    for name, rows in (("a", ()), ("b", ("suite.py::@run::baseline",))):
        repository.suite("rubric()", f"[Case({name!r}, vars={{'q': 'why'}})]", target=TARGET)
        assert repository.promote(*rows).status == 0
        commit(name)
    line = digline("history", "-o", "history.html").out.splitlines()[2]
    assert re.search(r" 1 +~0.900 \(100%\) +~\$0.0010 +b \[1 case renamed\]$", line)
    assert Path("history.html").read_text().count('<circle class="carried"') == 2


def test_a_model_that_was_not_recorded_before_is_named_once(committed, digline):
    for score in (0.6, 1.0):
        committed.suite("rubric()", settings='environments=["prod"]', target=TARGET)
        committed.answer(a=f"ok {score}")
        committed.promote()
        commit(str(score))
    assert causes(digline) == ["1.0", "0.6 [`model` acme/small, not recorded before]", "first"]


def test_a_merge_of_two_edits_of_a_prompt_credits_the_one_that_it_brings(repository, digline):
    def promote(first, last):
        repository.write("prompt.md", f"{first}\n1\n2\n3\n4\n{last}\n")
        repository.promote()
        commit(first + last)

    repository.write(".gitignore", "*\n!*/\n!prompt.md\n!dev.json\n")
    repository.suite("rubric()", settings='artifacts=["prompt.md"]')
    promote("a", "z")
    git("checkout", "-qb", "side")
    repository.answer(a="ok 1.0")
    promote("b", "z")
    edit = git("rev-parse", "HEAD")[:8]
    git("checkout", "-q", "main")
    repository.answer(a="ok 0.9", c="ok 1.0")
    promote("a", "y")
    git("merge", "-qm", "both", "side")
    assert causes(digline)[0] == f"both [merge; has `prompt.md` as edited in {edit}]"


@pytest.mark.parametrize(("first", "second"), [("large", "mini"), ("mini", "large")])
def test_a_merge_never_blends_two_models_costs(repository, first, second):
    def write(model, added=0):
        cases = f"[Case(f'c{{n}}', vars={{'n': n}}) for n in range({4 + added})]"
        repository.suite("CostBudget(1, 0.1)", cases, target=TARGET.replace("small", model))

    def promote(model, added=0):
        write(model, added)
        assert repository.promote().status == 0
        commit(model)

    repository.write(".gitignore", "*\n!*/\n!dev.json\n")
    promote(first)
    git("checkout", "-qb", "side")
    promote(first, 12)
    git("checkout", "-q", "main")
    promote(second)
    git("merge", "-qm", "both", "side")

    write(second, 12)
    run = repository.run()
    assert run.status == 0 and "leaves out 12 cases whose cost was accepted under" in run.text
    assert "its entry measured another model" in repository.run("--digline-strict").text
    write("large", 12)
    assert repository.run().red == (["@run::total_cost"] if second == "mini" else [])
    promote(second, 12)
    assert "leaves out" not in repository.run().text


def test_checks_of_single_cases_share_one_column(repository, digline):
    cases = ", ".join(f"Case('c{n}', assertions=[Contains('ok', name='own{n}')])" for n in range(20))
    repository.suite(cases=f"[{cases}]")
    repository.promote()
    commit("first")
    assert list(figures(digline("history", "--json"), "checks")[0]) == ["contains", "(own checks)"]


def test_a_part_of_the_cases_that_uses_one_of_two_models_is_no_change(repository):
    repository.suite(target=TARGET.replace("model=MODEL", "model='acme/' + case.id"), cases="ab")
    repository.promote()
    assert json.loads(repository.baseline().read_text())["reported_config"] == {"model": "acme/a + acme/b"}
    repository.answer(a="wrong")
    assert "`model`" not in repository.run("suite.py::a::contains").text + repository.run().text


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
    subjects, means = column(said, "subject"), [*figures(said, "checks", "llm_rubric", "mean")]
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
    assert "are not committed" in text
    assert "case `a`" not in digline("history", "--redact").out


def test_every_released_baseline_is_read(committed, digline):
    for released in RELEASED:
        shutil.copy(released, committed.baseline())
        commit(released.parent.name)
    said = digline("history", "--json", "-o", "history.html")
    assert column(said, "state") == ["read"] * (len(RELEASED) + 1)
    provider = next(each for each in said.json["commits"] if each["subject"] == "provider")
    assert (provider["cost_per_case_usd"], provider["model"]) == (0.0004, "claude-haiku-4-5")
    assert provider["carried_over"]["rows"] == provider["carried_over"]["total"] > 0
    assert provider["checks"]["llm_rubric"] == {
        "mean": 0.9,
        "pass_rate": 1.0,
        "cases": 2,
        "lacks": 0,
        "amount": None,
    }
    assert "~$0.000400" in digline("history").out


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
    assert "Record one with `pytest suite.py --digline-promote" in refusal()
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
    trend = Trend([dict(enumerate(values))], len(values), is_score=is_score)
    assert (trend.low, trend.high) == span


def test_a_trend_runs_from_oldest_to_newest_and_leaves_gaps_open():
    [stretches] = Trend([{0: 4.0, 1: 2.0, 4: 1.0}], 5, is_score=False).lines
    assert [[(each.x, each.y) for each in line] for line in stretches] == [[(1, 1), (0.75, 0.5)], [(0, 0.25)]]
