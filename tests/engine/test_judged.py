"""A judge is not asked about an answer that the baseline has its reply to."""

import json

import pytest

from digline.cli import main
from digline.store.baselines import read_baseline
from digline.store.merge import Merger
from tests.support.project import DEFAULT_GATE
from tests.support.server import Server

MOODY = """
    target = look_up

    def moody(prompt):
        log("judge")
        with __import__("tokenize").open(HERE / "moods.json") as stream:  # Unseen, as a model's mood is.
            score, *later = json.load(stream)
        (HERE / "moods.json").write_text(json.dumps(later or [score]))
        return JudgeReply(score, "a mood")

    def claims(prompt):
        log("judge")
        return ClaimReply(2, 3, "the secret words")

    def items(prompt):
        log("judge")
        return VerdictsReply([ItemVerdict(1, True, "the secret words"), ItemVerdict(2, False, "none")])
"""


def judged(ran):
    return ran.calls.count("judge")


@pytest.mark.parametrize("settings", ["", DEFAULT_GATE])
def test_only_a_new_answer_is_judged_and_a_promotion_asks_again(project, settings):
    project.suite("rubric()", settings=settings)
    first = project.promote()
    before = project.baseline().read_bytes()
    project.answer(b="ok 0.9 in other words")
    ran = project.run("--digline-strict", "--digline-report=report.json")
    assert (ran.status, judged(ran)) == (0, 1)
    assert "2 replies reused" in ran.text
    [suite] = json.loads((project.path / "report.json").read_text())["suites"]
    assert suite["spend"]["judges"]["reused"] == 2

    project.answer(b="ok 0.1")
    assert "b::llm_rubric" in project.run().red
    project.answer()
    assert judged(project.promote()) == judged(first)
    assert project.baseline().read_bytes() == before


def test_every_kind_of_reply_is_reused_without_its_text(project):
    checks = """
        Faithfulness(judge=claims, threshold=0.5, tolerance=0),
        Criteria(["Greets", "Signs"], judge=items),
        AnyOf([Contains("no"), rubric()]),
    """
    project.suite(checks, "[Case('a', context=['All is ok.'])]", target=MOODY)
    project.promote()
    assert "secret words" not in project.baseline().read_text()
    ran = project.run("--digline-strict")
    assert (ran.status, judged(ran), ran.rows("xfail")) == (0, 0, ["a::criteria"])

    project.edit("suite.py", "judge=claims, threshold=0.5", "judge=claims, threshold=0.9")
    ran = project.run()
    assert ("a::faithfulness" in ran.red, judged(ran)) == (True, 0)
    assert "2 of 3 claims supported: the judge's verdict on this same answer, reused from the" in ran.text


def test_an_edited_judge_is_asked_until_it_is_promoted(project):
    project.suite("rubric()")
    project.promote()
    project.edit("suite.py", "it says", "it reads")
    assert judged(project.run()) == 3
    project.promote()
    assert judged(project.run()) == 0


READING = """
    import asyncio, functools, os, runpy, subprocess, sys

    target = look_up
    UNRELATED = os.getenv("UNRELATED")
    AT_IMPORT = {at_import}

    @functools.cache
    def kept():
        return (HERE / "policy.md").read_text()

    async def strict(prompt):
        log("judge")
        assert os.environ["JUDGE_API_KEY"]
        return JudgeReply(float(AT_IMPORT or {on_call}), "by the policy")
"""
SDK = """
import os

def ask():
    open(os.devnull, "w").close()
    open(os.devnull).close()
    return os.environ["JUDGE_MODEL"]
"""


def write_reading_judge(project, monkeypatch, at_import="None", on_call="0"):
    project.suite("rubric(judge=strict)", "ab", target=READING.format(at_import=at_import, on_call=on_call))
    (project.path / "site-packages").mkdir()
    project.write("site-packages/sdk.py", SDK)
    set_policy(project, monkeypatch, "0.9")
    monkeypatch.setenv("JUDGE_API_KEY", "the-laptops")


def set_policy(project, monkeypatch, score):
    project.write("policy.md", score)
    monkeypatch.setenv("JUDGE_MODEL", score)


@pytest.mark.parametrize(
    "reading",
    [
        {"at_import": "(HERE / 'policy.md').read_text()"},
        {"at_import": "os.getenv('JUDGE_MODEL')"},
        {"on_call": "kept()"},
        {"on_call": "os.environ['JUDGE_' + 'MODEL']"},
        {"on_call": "await asyncio.to_thread((HERE / 'policy.md').read_text)"},
        {"on_call": "runpy.run_path(str(HERE / 'site-packages/sdk.py'))['ask']()"},
    ],
)
def test_a_verdict_stands_only_for_what_the_judge_read(project, monkeypatch, reading):
    write_reading_judge(project, monkeypatch, **reading)
    project.promote()
    monkeypatch.setenv("JUDGE_API_KEY", "the-build-servers")
    monkeypatch.setenv("UNRELATED", "1")
    ran = project.run()
    assert (ran.status, judged(ran)) == (0, 0)
    set_policy(project, monkeypatch, "0.1")
    assert "a::llm_rubric" in project.run().red


@pytest.mark.parametrize(
    "on_call",
    [
        "(HERE / 'calls.log').read_text() and 0.9",
        "dict(os.environ)['JUDGE_MODEL']",
        "subprocess.check_output([sys.executable, '-Sc', 'print(0.9)'])",
    ],
)
def test_a_judge_whose_sources_cannot_be_told_is_always_asked(project, monkeypatch, on_call):
    write_reading_judge(project, monkeypatch, on_call=on_call)
    project.promote()
    ran = project.run("-v")
    assert judged(ran) == 2
    assert ran.text.count("The judge of llm_rubric is asked in every run, because it r") == 1
    assert "judged" not in project.baseline().read_text().replace('"kind": "judged"', "")


CONFIGURED = """
    import conf

    target = look_up
    ASKED = []

    def configured(prompt):
        log("judge")
        ASKED.append(time.time())
        assert conf.API_KEY
        return JudgeReply(min(conf.SCORE, conf.OPTIONS["score"], conf.score()), "as it is set")
"""


@pytest.mark.parametrize(
    ("setting", "asked"),
    [
        ("conf.SCORE = 0.9", 0),
        ("conf.OPTIONS.update(score=0.9)", 0),
        ("@pytest.fixture(autouse=True, scope='session')\ndef choose(): setattr(conf, 'SCORE', 0.9)", 0),
        ("conf.score = lambda: 0.9", 2),
    ],
)
def test_a_verdict_stands_only_for_what_a_conftest_set(project, setting, asked):
    project.suite("rubric(judge=configured)", "ab", target=CONFIGURED)
    project.write("conf.py", "SCORE = 1\nOPTIONS = {'score': 1}\nAPI_KEY = ''\ndef score(): return 1")
    project.write("conftest.py", f"import conf, pytest\nconf.API_KEY = 'the-laptops'\n{setting}")
    project.promote()
    project.edit("conftest.py", "the-laptops", "the-build-servers")
    ran = project.run()
    assert (ran.status, judged(ran)) == (0, asked)
    project.edit("conftest.py", "0.9", "0.125")
    assert "a::llm_rubric" in project.run().red


def complete(request):
    content = json.dumps({"score": 0.1 if "harsh" in request.path else 0.9, "reason": "So."})
    return {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": content}}]}


@pytest.mark.parametrize(("variable", "url"), [("DIGLINE_J", "'${DIGLINE_J}'"), ("OPENAI_BASE_URL", None)])
def test_a_verdict_stands_only_for_its_server(project, monkeypatch, variable, url):
    target = "from digline.providers.openai import OpenAIJudge\ntarget = look_up"
    project.suite(f"rubric(judge=OpenAIJudge('local', base_url={url}))", "a", target=target)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with Server(complete) as first, Server(complete) as second:
        monkeypatch.setenv(variable, f"{first.url}/v1?api_key=the-laptops")
        project.promote()
        monkeypatch.setenv(variable, f"{second.url}/v1?api_key=the-build-servers")
        assert (project.run().status, second.requests) == (0, [])
        monkeypatch.setenv(variable, f"{second.url}/harsh/v1")
        assert "a::llm_rubric" in project.run().red


def test_a_judge_that_is_the_first_to_call_an_sdk_is_reused(project, monkeypatch):
    target = """
        import openai
        target = look_up
        def ask(prompt):
            reply = openai.OpenAI().chat.completions.create(model="local", messages=[])
            return JudgeReply(**json.loads(reply.choices[0].message.content))
    """
    project.suite("rubric(judge=ask)", "a", target=target)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with Server(complete) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        project.promote()
        assert "0 judge calls, 1 reply reused" in project.run().text


def test_a_promoted_replay_keeps_what_the_judge_read_even_if_no_score_moves(project, monkeypatch):
    write_reading_judge(project, monkeypatch, on_call="kept()")
    project.promote()
    set_policy(project, monkeypatch, "0.90")
    assert judged(project.run()) == 2
    assert judged(project.promote("--digline-replay")) == 0
    assert judged(project.run()) == 0
    set_policy(project, monkeypatch, "0.1")
    assert "a::llm_rubric" in project.run().red


def test_what_watches_the_judge_stays_live(project):
    cases = """[Case('a'), Case('canary', canary=True, without=['twice']),
        Case('fixed', calibration=Calibration(output='ok 0.9', check='llm_rubric', low=0.8, high=0.95))]"""
    checks = "rubric(), Repeated(rubric(name='twice'), samples=3, min_agreement='2/3')"
    project.suite(checks, cases, "samples=2, min_agreement=1")
    promoted = project.promote()
    assert promoted.status == 0
    assert judged(project.run()) == judged(promoted) - 2  # Only the plain row of `a` is reused.


def test_each_verdict_counts_once_so_an_unlucky_one_confirms_nothing(project):
    project.suite("rubric(judge=moody)", "a", DEFAULT_GATE, MOODY)
    project.write("moods.json", "[0, 1, 1, 0]")
    project.promote()
    ran = project.run()
    assert (ran.status, judged(ran)) == (0, 0)  # The judge would now fail it every time.

    project.answer(a="ok, in other words")
    project.write("moods.json", "[0, 1]")
    ran = project.run()
    assert ran.status == 0
    assert judged(ran) == len(ran.asked) > 1


def test_a_promotion_that_moves_no_score_takes_only_an_answer_that_repeats(project):
    varying = "def target(case): return look_up(case).replace('VARY', str(time.time_ns()))"
    project.suite("rubric()", "a", DEFAULT_GATE, varying)
    project.answer(a="ok 0.9 VARY")
    project.promote()
    before = project.baseline().read_bytes()
    project.promote()
    assert project.baseline().read_bytes() == before
    project.answer(a="ok 0.89")
    project.promote()
    assert project.entries() == {"a::llm_rubric": ("pass", 0.9)}
    assert judged(project.run()) == 0


def test_an_accepted_run_is_reused_after_a_rename_and_merges_with_no_clash(project):
    project.suite("rubric()", "ab")
    project.promote()
    text = project.baseline().read_bytes()
    project.answer(a="ok 0.2")
    project.run()
    assert main(["promote", "--run=latest", "--row", "a::llm_rubric"]) == 0
    project.edit("suite.py", "Case(each,", "Case(each.replace('b', 'renamed'),")
    assert judged(project.run()) == 0

    base, ours = read_baseline(text), read_baseline(project.baseline().read_bytes())
    theirs = read_baseline(text.replace(b'"judged": {"', b'"judged": {"other'))
    merger = Merger(lambda *texts: None)
    assert merger.merge_baselines(base, ours, theirs).entries["a"] == ours.entries["a"]
    assert merger.clashes == []
