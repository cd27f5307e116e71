"""Two branches of a real repository, merged by git alone or with `digline resolve`."""

import json
import subprocess
from pathlib import Path

import pytest

from digline.store.baselines import read_baseline, write_baseline
from tests.support.project import DEFAULT_GATE, ROOT

MEAN = 'rubric(0.1), Mean(over="llm_rubric", threshold=0.1, tolerance=0)'
CASES = "[Case(name, vars={'q': q}) for name, q in json.loads((HERE / 'ids.json').read_text()).items()]"


class Repository:
    """Only the baseline and the files of `tracked` are committed. A test writes the merged suite itself."""

    def __init__(self, project, tracked=()):
        self.project = project
        self.tracked = tracked
        self.git("init", "-b", "main")
        self.git("config", "user.name", "Ada")
        self.git("config", "user.email", "ada@example.com")
        self.git("config", "core.editor", "true")

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.project.path, capture_output=True).returncode

    def commit(self):
        for name in (".digline", *self.tracked):
            self.git("add", "--all", name)
        assert self.git("commit", "--allow-empty", "-m", "Change") == 0

    def diverge(self, ours, theirs):
        self.commit()
        self.git("switch", "-c", "other")
        theirs()
        self.commit()
        self.git("switch", "main")
        ours()
        self.commit()


def set_up(project, ids="abc", checks=MEAN, settings="", **answers):
    """`ids` may map each id to its question."""
    project.write("ids.json", json.dumps(ids if isinstance(ids, dict) else {name: name for name in ids}))
    project.suite(checks, CASES, settings)
    project.answer(answers)


def promoting(project, *arguments, rows=(), **more):
    def promote():
        set_up(project, *arguments, **more)
        assert project.promote(*(f"suite.py::{row}" for row in rows)).status == 0

    return promote


def read(project):
    return read_baseline(project.baseline().read_bytes())


def mean_of(project):
    (entry,) = read(project).aggregates.values()
    return entry.score


@pytest.mark.parametrize("settings", ["", DEFAULT_GATE])
def test_git_alone_merges_added_cases_under_an_aggregate(project, settings):
    repository = Repository(project)
    ids = [f"case-{number}" for number in range(1, 11)]
    promoting(project, ids, settings=settings)()
    worse = {"case-12": "ok 0.3"}
    repository.diverge(
        promoting(project, [*ids, "case-11"], settings=settings),
        promoting(project, [*ids, "case-12"], settings=settings, **worse),
    )
    assert repository.git("merge", "other") == 0
    assert mean_of(project) == 0.85
    set_up(project, [*ids, "case-11", "case-12"], settings=settings, **worse)
    assert project.run("--digline-strict").status == 0


def test_other_rows_of_one_case_merge_with_the_answers_that_they_were_measured_on(project, digline):
    repository = Repository(project)
    suite = {"checks": 'Contains("x", name="x"), Contains("y", name="y")', "settings": "keep_answers=True"}
    promoting(project, a="x y", **suite)()
    repository.diverge(promoting(project, a="y", **suite), promoting(project, a="x", **suite))
    assert repository.git("merge", "other") == 1
    assert "with no clash" in digline("resolve").out
    merged = read(project)
    entries = [(entry.status, entry.answer or merged.answers["a"]) for entry in merged.entries["a"].values()]
    assert entries == [("fail", "y"), ("fail", "x")]


@pytest.mark.parametrize("changed", ["rows of one case", "prompts", "a prompt and a rule", "rules"])
def test_the_figures_add_no_conflict(project, changed):
    def promote(answer="x y", first="one", second="two", limits=(0.5, 0.05)):
        project.write("first.md", first)
        project.write("second.md", second)
        checks = 'Contains("x", name="x"), Contains("y", name="y"), '
        checks += f"rubric({limits[0]}), CostBudget(1, {limits[1]})"
        target = f"def target(case): return Response('ok 0.9 {answer}', cost_usd=0.004)"
        project.suite(checks, "a", 'artifacts=["first.md", "second.md"]', target=target)
        assert project.promote().status == 0

    ours, theirs = {
        "rows of one case": ({"answer": "x"}, {"answer": "y"}),
        "prompts": ({"first": "1"}, {"second": "2"}),
        "a prompt and a rule": ({"first": "1"}, {"limits": (0.6, 0.05)}),
        "rules": ({"limits": (0.6, 0.05)}, {"limits": (0.5, 0.1)}),
    }[changed]
    repository = Repository(project)
    promote()
    repository.diverge(lambda: promote(**ours), lambda: promote(**theirs))
    assert "carried over" not in project.run().text
    assert repository.git("merge", "other") == 0
    assert len(read(project).figures) == 3
    assert "(baseline $0.0040, carried over)" in project.run("-v").text


def test_a_case_that_one_side_removed_stays_if_the_other_changed_it(project, digline):
    repository = Repository(project)
    promoting(project)()
    repository.diverge(promoting(project, "c"), promoting(project, a="ok 0.6"))
    assert repository.git("merge", "other") == 1
    assert "case `a`: one side removed it, and one changed it; kept it" in digline("resolve").out
    assert list(read(project).entries) == ["a", "c"]


def test_falls_that_no_branch_accepted_in_the_aggregate_stay_red(project):
    repository = Repository(project)
    promoting(project)()
    repository.diverge(
        promoting(project, a="ok 0.6", rows=["a::llm_rubric"]),
        promoting(project, b="ok 0.6", rows=["b::llm_rubric"]),
    )
    assert repository.git("merge", "other") == 0
    assert mean_of(project) == 0.9
    set_up(project, a="ok 0.6", b="ok 0.6")
    assert project.run().red == ["@run::mean"]


def test_git_does_not_splice_two_answers(project):
    repository = Repository(project)

    def answering(text):
        return promoting(project, settings="keep_answers=True", a=text)

    answering("one\n\n\nok 0.9")()
    base = read(project)

    def editing(text):
        base.answers["a"] = text
        project.baseline().write_bytes(write_baseline(base))

    repository.diverge(lambda: editing("two\n\n\nok 0.9"), lambda: editing("one\n\n\nso ok 0.9"))
    assert repository.git("merge", "other") == 1


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_a_clash_is_listed_and_the_stricter_side_is_kept(project, digline, operation):
    repository = Repository(project)
    promoting(project)()
    repository.diverge(promoting(project, "abcd", a="ok 0.3"), promoting(project, a="ok 0.6", b="ok 0.7"))
    assert repository.git(operation, "other") == 1
    assert "Run `digline resolve`" in project.run().text
    project.write("suite.py", "<<<<<<< not a suite")

    said = digline("resolve")
    assert said.status == 0 and "with 1 clash." in said.out
    assert "a::llm_rubric: pass 0." in said.out and "kept pass 0.6" in said.out
    assert f"git {operation} --continue" in said.out
    assert repository.git(operation, "--continue") == 0
    assert [score for _, (_, score) in sorted(project.entries().items())] == [0.6, 0.7, 0.9, 0.9]
    set_up(project, "abcd", a="ok 0.6", b="ok 0.7")
    assert project.run("--digline-strict").status == 0
    set_up(project, "abcd", a="ok 0.3", b="ok 0.7")
    assert project.run().red == ["@run::mean", "a::llm_rubric"]


def test_two_first_baselines_and_committed_markers(project, digline):
    repository = Repository(project)
    repository.diverge(promoting(project, "ab"), promoting(project, "bc", c="ok 0.6"))
    assert repository.git("merge", "other") == 1
    assert "with no clash" in digline("resolve").out
    resolved = read(project)
    assert (list(resolved.entries), mean_of(project)) == (["a", "b", "c"], 0.8)

    repository.git("checkout", "--merge", "--", ".digline")
    repository.commit()
    assert b"<<<<<<<" in project.baseline().read_bytes()
    assert "git commit" in digline("resolve").out
    assert read(project) == resolved
    assert digline("resolve").out == "No baseline or snapshot is in conflict.\n"


def test_a_baseline_that_one_side_deleted_is_kept(project, digline):
    repository = Repository(project)
    promoting(project)()
    repository.diverge(project.baseline().unlink, promoting(project, a="ok 0.6"))
    assert repository.git("merge", "other") == 1
    assert "one side removed or moved the file" in digline("resolve").out
    assert project.entries()["a::llm_rubric"] == ("pass", 0.6)


@pytest.mark.parametrize(("name", "conflicts"), [("z", 0), ("v", 1)])  # `z` keeps the place of `a`.
def test_a_renamed_case_gets_what_the_other_side_accepted(project, digline, name, conflicts):
    repository = Repository(project)
    promoting(project)()
    renamed = {name: "a", "b": "b"}
    repository.diverge(promoting(project, renamed), promoting(project, a="ok 0.6"))
    assert repository.git("merge", "other") == conflicts
    if conflicts:
        assert "with no clash" in digline("resolve").out
    assert project.entries() == {f"{name}::llm_rubric": ("pass", 0.6), "b::llm_rubric": ("pass", 0.9)}
    set_up(project, renamed, **{name: "ok 0.6"})
    assert project.run("--digline-strict").status == 0


def test_rules_and_the_lines_of_a_prompt_are_merged(project, digline):
    repository = Repository(project, ["prompt.txt"])

    def with_prompt(text, checks):
        def promote():
            project.write("prompt.txt", text)
            promoting(project, checks=checks, settings='artifacts=["prompt.txt"]')()

        return promote

    with_prompt("1\n2\n3\n", "rubric(0.5)")()
    repository.diverge(
        with_prompt("one\n2\n3\n", 'rubric(0.6), Contains("o")'),
        with_prompt("1\n2\nthree\n", 'rubric(0.7), NotContains("x")'),
    )
    assert repository.git("merge", "other") == 1
    assert "check `llm_rubric`, `threshold`: 0.6 against 0.7; kept 0.7" in digline("resolve").out
    assert read(project).config.artifacts == {"prompt.txt": "one\n2\nthree\n"}
    set_up(
        project, checks='rubric(0.7), Contains("o"), NotContains("x")', settings='artifacts=["prompt.txt"]'
    )
    assert project.run("--digline-strict").status == 0


def test_released_formats_merge_with_todays(project, digline):
    repository = Repository(project)
    released = sorted((ROOT / "tests/release/data").glob("**/baselines/*/*.json"))
    paths = [project.baseline(str(number)) for number in range(len(released))]
    paths[0].parent.mkdir(parents=True)

    def write_all(convert):
        for path, source in zip(paths, released, strict=True):
            path.write_bytes(convert(source.read_bytes()))

    def drop_a_case(data):
        document = json.loads(data)
        document["cases"].popitem()
        return json.dumps(document).encode()

    write_all(bytes)
    repository.diverge(
        lambda: write_all(lambda data: write_baseline(read_baseline(data))), lambda: write_all(drop_a_case)
    )
    assert repository.git("merge", "other") == 1
    assert digline("resolve").out.count("with no clash") == len(paths)
    for path, source in zip(paths, released, strict=True):
        merged, expected = read_baseline(path.read_bytes()), read_baseline(drop_a_case(source.read_bytes()))
        assert (merged.config, merged.entries) == (expected.config, expected.entries)


def test_snapshots_are_merged_by_verdict(project, digline):
    repository = Repository(project, ["test.verdicts"])

    def write(first, second):
        limits = {"status": "pass", "threshold": 0.1, "tolerance": 0, "bounds": {}}
        entries = {"a": {**limits, "score": first}, "b": {**limits, "score": second}}
        project.write("test.verdicts", json.dumps(entries, indent=2))

    write(0.9, 0.9)
    repository.diverge(lambda: write(0.5, 0.4), lambda: write(0.7, 0.9))
    assert repository.git("merge", "other") == 1
    assert "with 1 clash" in digline("resolve", "test.verdicts").out
    assert [entry["score"] for entry in json.loads(Path("test.verdicts").read_text()).values()] == [0.7, 0.4]


def test_a_damaged_side_is_refused_and_nothing_is_staged(project, digline):
    repository = Repository(project)
    promoting(project)()
    repository.diverge(lambda: project.baseline().write_text("{"), promoting(project, a="ok 0.6"))
    repository.git("merge", "other")
    said = digline("resolve")
    assert said.status == 64 and "dev.json is still in conflict: it is not whole JSON" in said.err
    assert repository.git("commit", "-m", "Merge") != 0
    assert "is no baseline or snapshot in conflict" in digline("resolve", "suite.py").err
