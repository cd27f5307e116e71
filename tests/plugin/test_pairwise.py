"""`Pairwise` in real pytest runs, and in the verbs that read them."""

import json

import pytest

from digline.cli import main
from tests.support.models import ModelServer, stay_on_loopback
from tests.support.pairs import prefer_higher
from tests.support.prompts import find_fenced_data

CHECK = 'Pairwise("Is it good?", lambda prompt: log("judge") or prefer_higher(prompt))'
TARGET = """
    from tests.support.pairs import prefer_higher

    target = look_up
"""


def approve(project, cases="abc", settings=""):
    project.suite(CHECK, cases, f"keep_answers=True, {settings}", TARGET)
    assert project.promote().calls == list(cases)


def test_a_loss_explains_itself_and_its_command_approves_the_answer_with_no_call(project, capsys):
    approve(project)
    project.answer(a="poor 0.1", b="fine 1")
    ran = project.run()
    assert (ran.red, ran.calls.count("judge")) == (["a::pairwise"], 4)
    for words in (
        "3 calls and at most 6 judge calls planned",
        "a::pairwise: lost to the approved answer in both orders",
        "shown first, the answer lost: 0.1 against 0.9",
        "answer    poor 0.1",
        "before    ok 0.9",
        "`pairwise` won 1, tied 1 and lost 1 against the approved answers.",
        "0 of 2 verdicts (0%) flipped with the order.",
    ):
        assert words in ran.text
    assert project.accept_as_suggested(ran) == 0
    assert project.calls() == ran.calls
    promoted = project.baseline().read_bytes()
    answers = [case["answer"] for _, case in sorted(json.loads(promoted)["cases"].items())]
    assert (answers, json.loads(promoted)["format"]) == ([["poor 0.1"], ["ok 0.9"], ["ok 0.9"]], 3)
    replay = ["--digline-replay", f"--digline-run={project.runs()[1].stem}"]
    assert project.promote("suite.py::a::pairwise", *replay).calls == []
    assert project.baseline().read_bytes() == promoted

    first, lost = (path.stem for path in project.runs()[:2])
    assert main(["compare", "--run", lost]) == 0
    main(["diff", first, lost])
    assert "FAILED a::pairwise: lost" in capsys.readouterr().out
    assert main(["compare", "--run", first]) == 2
    assert "ERROR a::pairwise: this run was not judged against" in capsys.readouterr().out
    main(["diff", lost, first])
    said = capsys.readouterr().out
    assert "Left out: 2 `Pairwise` rows not judged against the first run's" in said and "ERROR" not in said
    main(["list", "--json"])
    key = json.loads(capsys.readouterr().out)["baseline_key"]
    assert main(["promote", "--run", lost, "--replacing", key]) == 0
    assert "where today's was judged no worse: `b`." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "replaced"),
    [
        ([], ""),
        (["suite.py"], ""),
        (["-k", "not slow"], ""),
        (["-k", "suite"], ""),
        (["-k", "pairwise"], "ab"),
        (["suite.py::a"], "a"),
        (["suite.py::b::pairwise"], "b"),
        (["suite.py::@run::sign_test[pairwise]"], "ab"),
    ],
)
def test_only_a_row_that_is_named_has_a_losing_answer_approved(project, arguments, replaced):
    approve(project, "ab", 'false_alarms="1/20"')
    project.answer(a="poor 0.1", b="poor 0.1")
    ran = project.promote(*arguments)
    cases = json.loads(project.baseline().read_bytes())["cases"]
    assert [case for case in cases if cases[case]["answer"] == ["poor 0.1"]] == list(replaced)
    assert ran.status == 0
    assert ("judge" in ran.calls) == ("The promotion kept 2 approved answers" in ran.text) == (not replaced)


def test_a_row_is_named_under_xdist_too(project):
    approve(project, "ab")
    project.answer(a="poor 0.1", b="poor 0.1")
    ran = project.xdist("-n1", "--digline-promote", "suite.py::a::pairwise")
    assert "replaced 1 approved answer without judging: `a`." in ran.text
    assert b"poor 0.1" in project.baseline().read_bytes()


def test_a_kept_answer_is_shown_under_todays_masks_in_every_output(project, capsys):
    project.answer(a="ok 0.9 bob@example.com", b="ok 0.9 bob@example.com")
    approve(project, "ab")
    project.suite(f"{CHECK}, PiiAbsent()", "ab", "keep_answers=True", TARGET)
    project.answer(a="poor 0.1", b="ok 0.9 bob@example.com")
    reports = ["report.md", "report.html", "report.json"]
    ran = project.xdist("-n1", "-k", "pairwise", *(f"--digline-report={name}" for name in reports))
    texts = [ran.text, *((project.path / name).read_text() for name in reports)]
    capsys.readouterr()
    for verb in (["explain"], ["diff", "--json", *(path.stem for path in project.runs())]):
        main(verb)
        texts.append(capsys.readouterr().out)
    assert [("[email]" in text, "bob@" in text) for text in texts] == [(True, False)] * 6
    assert "answer changed" not in "".join(texts)


def test_a_cap_stops_the_judge_and_a_resumed_run_pays_only_for_the_rest(project):
    approve(project, "a")
    project.answer(a="poor 0.1")
    assert project.run("--digline-max-calls=2").rows("error") == ["a::pairwise"]
    resumed = project.run("--digline-resume")
    assert (resumed.calls, resumed.rows("failed")) == (["judge"], ["a::pairwise"])


def test_one_broken_case_among_steady_ones_is_red_also_in_a_replay(project):
    approve(project, "abcdef", 'false_alarms="1/20"')
    project.answer(c="poor 0.1")
    ran = project.xdist("-n2")
    assert (ran.red, ran.calls.count("c"), ran.calls.count("a")) == (["c::pairwise"], 4, 1)
    replayed = project.run("--digline-replay")
    assert (replayed.red, replayed.calls.count("c")) == (["c::pairwise"], 0)
    assert project.accept_as_suggested(replayed) == 0
    assert project.run("--digline-strict").status == 0


def test_the_sign_test_under_xdist_and_redaction(project):
    approve(project, "abcde", 'false_alarms="1/20"')
    project.answer(dict.fromkeys("abcde", "hush 0.123"))
    reports = ["report.md", "report.html", "report.json"]
    ran = project.xdist("-n2", "--digline-redact", *(f"--digline-report={name}" for name in reports))
    assert (ran.red, ran.asked, len(ran.calls)) == (["@run::sign_test[pairwise]"], list("abcde"), 15)
    assert "5 rows dipped by losing to the approved answer: `a::pairwise`, " in ran.text
    for text in (ran.text, *((project.path / name).read_text() for name in reports)):
        assert "0 of 5 verdicts (0%) flipped" in text
        assert [each for each in ("hush", "0.123 against", "ok 0.9") if each in text] == []
    assert project.accept_as_suggested(ran) == 0
    assert project.calls() == ran.calls
    after = project.run("--digline-strict")
    assert (after.status, after.calls) == (0, list("abcde"))


def test_a_provider_judge_in_toml_is_replayed_and_never_shown_the_prompt_under_test(project, monkeypatch):
    def script(asked):
        if not asked.system:
            return "1" if "briefly" in asked.prompt else "9"
        return json.dumps({"winner": prefer_higher(asked.prompt).winner, "reason": "So."})

    project.write("prompt.md", "Answer: {q}")
    project.write("cases.json", '[{"id": "a", "vars": {"q": "When?"}}]')
    project.write(
        "suite.toml",
        """
        assertions = [{ type = "pairwise", rubric = "Is it clear?", judge = "openai/gpt-5.6-sol" }]
        target = { type = "provider", provider = "openai/gpt-5.6-sol", prompt_file = "prompt.md" }
        suite = { tenant = "acme", environment = "dev", name = "desk", cases = "cases.json" }
        """,
    )
    assert "Add `keep_answers = true` under `[suite]`" in project.run().text
    project.edit("suite.toml", '"cases.json"', '"cases.json", keep_answers = true, samples = 1')
    stay_on_loopback(monkeypatch)
    with ModelServer(script) as models:
        for name, value in models.environment.items():
            monkeypatch.setenv(name, value)
        project.promote()
        project.edit("prompt.md", "Answer", "Answer briefly")
        assert (
            project.run().rows("failed") == project.run("--digline-replay").rows("failed") == ["a::pairwise"]
        )
        shown = sorted(find_fenced_data(each.prompt) for each in models.asked[2:])
        assert shown == [['{"q": "When?"}', "1", "9"], ['{"q": "When?"}', "9", "1"]]
