"""`@run::baseline` sees a change in the user's code behind a check, and in a case's paths."""

import re
import shutil

import pytest

from digline.store.baselines import compute_key

CODE = """
    import os
    from dataclasses import dataclass
    import limits
    from limits import SHORTEST, shared

    target = look_up
    WORDS = ("ok", "fine")
    KEY = os.environ.get("SOME_KEY")
    MOST = 40
    UNUSED = 1

    def is_short(text):
        return SHORTEST <= len(text) <= MOST + limits.SLACK

    @check
    def polite(inputs):
        return any(word in inputs.output for word in WORDS) and is_short(inputs.output) and shared()

    @dataclass(frozen=True, slots=True)
    class Calm(AssertionBase):
        name: str = "calm"
        threshold: float = 0.5
        tolerance: float = 0.0
        accepts: frozenset = TEXT_ONLY
        MARK = "!"

        def __call__(self, inputs):
            return self._binary(self._count(inputs.output) == 0, "counted")  # A comment.

        def _count(self, text):
            return text.count(self.MARK)

    def make_judge(bonus, api_key):
        def grade(prompt):
            return JudgeReply(0.7 + bonus, f"graded with {bool(KEY or api_key)}")
        return grade

    class Marker:
        def __init__(self, mark):
            self.mark = mark

        def __call__(self, prompt):
            return JudgeReply(self.mark, "marked")
"""
CHECKS = (
    "polite, Calm(), rubric(judge=make_judge(0.1, KEY)), Repeated(rubric(judge=Marker(0.9), "
    'name="marked"), 2, 1)'
)


@pytest.fixture
def promoted(project):
    project.write("limits.py", "SHORTEST = 2\nSLACK = 5\nOTHER = 0\ndef shared(): return True")
    project.suite(CHECKS, '[Case("a", vars={"file": HERE / "hard" / "in.txt"})]', target=CODE)
    assert project.promote().status == 0
    return project


@pytest.mark.parametrize(
    ("file", "old", "new", "says"),
    [
        ("suite.py", '("ok", "fine")', '("ok", "")', "check `polite`: its code changed"),
        ("suite.py", "MOST = 40", "MOST = 400", "check `polite`: its code changed"),
        ("suite.py", "SHORTEST <= len", "0 * SHORTEST <= len", "check `polite`: its code changed"),
        ("limits.py", "SHORTEST = 2", "SHORTEST = 0", "check `polite`: its code changed"),
        ("limits.py", "SLACK = 5", "SLACK = 500", "check `polite`: its code changed"),
        ("suite.py", "text.count(self.MARK)", "0", "check `calm`: its code changed"),
        ("suite.py", "output) == 0", "output) >= 0", "check `calm`: its code changed"),
        ("suite.py", 'MARK = "!"', 'MARK = "!!!"', "check `calm`: its code changed"),
        ("suite.py", "0.7 + bonus", "0.71 + bonus", "check `llm_rubric`: its code changed"),
        ("suite.py", "make_judge(0.1,", "make_judge(0.11,", "check `llm_rubric`: its code changed"),
        ("suite.py", "Marker(0.9)", "Marker(0.91)", "check `marked`: its code changed"),
        ("suite.py", '"hard"', '"easy"', "case `a` was edited"),
    ],
)
def test_a_change_is_red_until_it_is_promoted(promoted, file, old, new, says):
    promoted.edit(file, old, new)
    ran = promoted.run()
    assert (ran.red, says in ran.text, "1 change that" in ran.text) == (["@run::baseline"], True, True)
    promoted.promote()
    assert promoted.run("--digline-strict").status == 0


def test_what_cannot_change_a_score_is_no_change(promoted, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_KEY", "another machine's")
    for old, new in (
        ("UNUSED = 1", "UNUSED = 2"),
        ("# A comment.", ""),
        ("threshold: float = 0.5", "threshold: float = 1"),
    ):
        promoted.edit("suite.py", old, new)
    promoted.edit("limits.py", "OTHER = 0", "OTHER = 1")
    elsewhere = shutil.copytree(promoted.path, tmp_path / "checkout")
    assert promoted.run("--digline-strict", str(elsewhere), "--rootdir", str(elsewhere)).status == 0


def test_a_baseline_with_no_record_stays_green_and_gains_one_at_any_promotion(promoted):
    recorded = promoted.baseline().read_text()
    older = re.sub(r', "(code|paths)": "\w+"', "", recorded).replace('"format": 3', '"format": 1')
    promoted.baseline().write_text(older)
    assert promoted.run("--digline-strict").status == 0
    promoted.promote("-k", "calm")
    assert compute_key(promoted.baseline().read_bytes()) == compute_key(recorded.encode())


def test_a_digest_of_an_older_kind_is_not_compared_and_any_promotion_replaces_it(promoted):
    recorded = promoted.baseline().read_text()
    promoted.baseline().write_text(re.sub(r'"code": "\w+"', '"code": "0123456789abcdef"', recorded))
    assert promoted.run("--digline-strict").status == 0
    promoted.promote("-k", "calm")
    assert compute_key(promoted.baseline().read_bytes()) == compute_key(recorded.encode())


def test_a_helper_that_stops_checking_does_not_hide_a_broken_application(project):
    project.write("helpers.py", "def is_ok(text): return 'ferry' in text")
    project.write("app.py", "def answer(): return 'The ferry leaves at six.'")
    code = """
    import app, helpers

    def target(case):
        return app.answer()

    @check
    def on_topic(inputs):
        return helpers.is_ok(inputs.output)
    """
    project.suite("on_topic", '[Case("a")]', target=code)
    assert project.promote().status == 0
    project.edit("app.py", "at six", "at seven")
    assert project.run("--digline-strict").status == 0

    project.edit("helpers.py", "'ferry' in text", "True")
    project.edit("app.py", "The ferry leaves at seven.", "No idea.")
    ran = project.run()
    assert ran.red == ["@run::baseline"]
    assert "check `on_topic`: its code changed" in ran.text


def test_stored_answers_and_replies_of_other_code_are_not_reused(promoted):
    promoted.edit("suite.py", "make_judge(0.1,", "make_judge(-0.1,")
    promoted.promote("--digline-replay")
    assert promoted.entries()["a::llm_rubric"] == ("pass", 0.6)
    promoted.edit("suite.py", '"hard"', '"easy"')
    assert "the case changed since its answer was stored" in promoted.run("--digline-replay").text


@pytest.mark.parametrize("file", ["suite.py", "app.py"])
def test_a_replay_embeds_again_after_an_edit_to_a_helper_that_the_target_shares(project, file):
    helper = "def vector(text): return [text.count(word) for word in ('ferry', 'ferry')]"
    project.write("app.py", helper)
    code = f"""
    from digline import Similarity
    {helper if file == "suite.py" else "from app import vector"}

    def embed(texts):
        return [vector(text) for text in texts]

    def target(case):
        return max(["ferry bus", "tram"], key=vector)
    """
    project.suite("Similarity(embed, 0.9, 0.05)", '[Case("a", expected="ferry")]', target=code)
    assert project.promote().status == 0
    project.edit(file, "'ferry')", "'bus')")
    assert "a::similarity" in project.run("--digline-replay").red
