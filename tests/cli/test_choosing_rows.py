import io
import re

import pytest

CASES = """[Case("refund-1", group="refunds", tags=["smoke"]), Case("refund-2", group="refunds"),
    Case("refund-?", tags=["smoke", "eu"]), Case("pay[1]", group="pay"), Case("pay1"), Case("same")]"""


@pytest.fixture
def red(project):
    """Every case but `same` is worse in both checks."""
    project.suite('Contains("good"), rubric()', CASES)
    project.answer(
        dict.fromkeys(["refund-1", "refund-2", "refund-?", "pay[1]", "pay1", "same"], "good ok 0.9")
    )
    project.promote()
    project.answer(
        dict.fromkeys(["refund-1", "refund-2", "refund-?", "pay[1]", "pay1"], "ok 0.1"), same="good ok 0.9"
    )
    project.run()
    return project


def list_known_failures(project):
    return sorted(label for label, (status, _) in project.entries().items() if status == "fail")


@pytest.mark.parametrize("verb", ["promote", "review"])
def test_patterns_and_options_choose_the_same_rows_in_both_verbs(red, digline, monkeypatch, verb):
    before = red.baseline().read_bytes()
    for options, accepted in {
        "--row=refund-*::contains": "refund-1::contains refund-2::contains refund-?::contains",
        "--row=refund-[12]::c*": "refund-1::contains refund-2::contains",
        "--row=refund-?::contains": "refund-?::contains",
        "--row=pay[1]::contains": "pay[1]::contains",
        "--row=pay[1]::*": "pay[1]::contains pay[1]::llm_rubric",
        "--group=refunds --group=pay --check=c*": "pay[1]::contains refund-1::contains refund-2::contains",
        "--tag=smoke --group=refunds": "refund-1::contains refund-1::llm_rubric",
        "--tag=eu --row=* --check=llm*": "refund-?::llm_rubric",
    }.items():
        monkeypatch.setattr("sys.stdin", io.StringIO("y" * 20))
        assert digline(verb, "--run=latest", *options.split()).status == 0
        assert list_known_failures(red) == accepted.split()
        red.baseline().write_bytes(before)


@pytest.mark.parametrize("verb", ["promote", "review"])
def test_what_fits_nothing_is_refused(red, digline, verb):
    for options, words in {
        "--row=pay1::contains --row=zz*": "has no row `zz*`",
        "--tag=smoke --tag=smok": "has no tag `smok`. Did you mean `smoke`?",
        "--group=zz": "has no group `zz`",
        "--check=zz": "has no check `zz`",
        "--tag=eu --group=pay": "no row that fits all",
    }.items():
        said = digline(verb, "--run=latest", *options.split())
        assert said.status == 64 and words in said.err
    assert list_known_failures(red) == []


def test_a_pattern_passes_over_rows_that_did_not_change_or_were_not_judged(red, digline):
    red.answer({"pay1": "RAISE", "same": "good ok 0.9"})
    red.run()
    said = digline("promote", "--run=latest", "--check=contains", "--json")
    assert said.json["still_red"] == ["pay1::contains", "pay1::llm_rubric"]
    assert "anything to accept" in digline("promote", "--run=latest", "--row=same::*").err


def test_a_name_that_fits_two_rows_is_refused_and_each_has_its_own(project, digline):
    project.suite('Contains("ok", name="c"), Contains("ok", name="b::c")', ["a", "a::b"])
    project.promote()
    project.answer({"a": "no", "a::b": "no"})
    project.run()
    before = project.baseline().read_bytes()
    said = digline("promote", "--run=latest", "--row=a::b::c")
    assert said.status == 64 and project.baseline().read_bytes() == before
    names = re.findall("`(.*?)`", said.err)[1:]
    assert names == ["a::b%3A%3Ac", "a%3A%3Ab::c"]
    for name in names:
        project.baseline().write_bytes(before)
        assert digline("promote", "--run=latest", f"--row={name}").status == 0
        ran = project.run()
        assert len(ran.red) == 3 and name not in ran.red
