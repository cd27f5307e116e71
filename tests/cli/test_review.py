import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from digline.gate import promotion
from tests.support.project import wait_until

PAIRWISE = """
    from tests.support.pairs import prefer_higher

    target = look_up
"""
NOISY = 'samples=5, min_agreement="3/5", false_alarms="1/20"'


@pytest.fixture
def review(digline, monkeypatch):
    def run(keys, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO(keys))
        return digline("review", *arguments)

    return run


@pytest.fixture
def red(project):
    """`a` and `b` are worse in both checks, `c` is better, and `d` is worded anew."""
    project.suite('Contains("good"), rubric()', "abcd", "keep_answers=True")
    project.answer(dict.fromkeys("abcd", "a good day ok 0.8"))
    project.promote()
    project.answer(a="a bad\x1b[2J day ok 0.2", b="ok 0.6", c="a good day ok 1", d="a good night ok 0.8")
    project.run()
    return project


def list_offered(said):
    return re.findall(r"^\w[\w ,]*: (\S+::[^\s:]+)", said.out, re.MULTILINE)


def find_command(text, program):
    return shlex.split(re.search(rf"^  {program} (.*)", text, re.MULTILINE)[1])


def test_each_change_is_shown_worst_first_and_only_those_accepted_are_written(red, review):
    before, calls = red.entries(), red.calls()
    said = review("y\nn\nn y\nn\ny\n")
    worse = ["a::contains", "b::contains", "a::llm_rubric", "b::llm_rubric"]
    assert list_offered(said) == [*worse, "c::llm_rubric", "d::@answer"]
    for words in ("about a", r"a [-good-]{+bad\x1b[2J+} day", "it says 0.2", "2 rows still red"):
        assert words in said.out
    assert "\x1b" not in said.out and said.status == 0 and red.calls() == calls
    assert red.entries() == {**before, "a::contains": ("fail", 0), "b::llm_rubric": ("pass", 0.6)}
    assert json.loads(red.baseline().read_text())["cases"]["d"]["answer"] == ["a good night ok 0.8"]
    assert list_offered(review("nnn")) == ["b::contains", "a::llm_rubric", "c::llm_rubric"]
    assert red.run().red == ["a::llm_rubric", "b::contains"]


@pytest.mark.parametrize("keys", ["aq", "a"])
def test_a_accepts_the_rest_of_one_check_and_stopping_writes(red, review, keys):
    assert "(a: and 1 more of `contains`)" in review(keys).out
    assert red.run().red == ["a::llm_rubric", "b::llm_rubric"]


def test_nothing_is_written_without_a_yes_or_after_a_stray_key(red, review):
    before = red.baseline().read_bytes()
    assert "nothing was written" in review("").out
    said = review("yes")
    assert said.status == 64 and "`e` on standard input is none of y, n, a" in said.err
    said = review("nnnnnn", "--redact")
    assert len(list_offered(said)) == 6 and not re.search("day|night|about|it says", said.out)
    assert red.baseline().read_bytes() == before
    assert "nothing to review" not in review("aaa").out and "nothing to review" in review("").out


def test_a_baseline_that_changed_meanwhile_is_kept_and_so_are_the_choices(red, digline, monkeypatch):
    class Keys(io.StringIO):
        def readline(self, size):
            if not self.tell():
                red.promote("suite.py::b")
            return super().readline(size)

    monkeypatch.setattr(sys, "stdin", Keys("y"))
    said = digline("review")
    assert said.status == 64 and "changed in the meantime" in said.err
    assert digline(*find_command(said.err, "digline")).status == 0
    assert red.run().red == ["a::llm_rubric"]


def test_the_suites_changes_are_offered_and_an_edited_prompt_is_shown_once(project, review):
    project.write("prompt.md", "Be kind.\n")
    project.suite(cases="abc", settings='artifacts=["prompt.md"]')
    project.promote()
    project.write("prompt.md", "Be brief.\n")
    project.suite(cases="abd", settings='artifacts=["prompt.md"]')
    project.answer(a="no", b="no")
    project.run()
    said = review("nyyy")
    assert list_offered(said) == ["a::contains", "b::contains", "d::contains", "@run::baseline"]
    assert said.out.count("+Be brief.") == 1 and "case `c`" in said.out
    ran = project.run("--digline-strict")
    assert ran.red == ["a::contains"] and "prompt.md" not in ran.text


def test_a_changed_pin_is_asked_about_first(project, review):
    project.write("prompt.md", "Be kind.\n")
    project.suite(settings='artifacts=["prompt.md"], pinned=["prompt.md"]')
    project.promote()
    before = project.baseline().read_bytes()
    project.write("prompt.md", "Be brief.\n")
    project.answer(a="no", b="no")
    project.promote()
    project.baseline().write_bytes(before)
    assert "no row can be accepted without that change" in review("ny").out
    assert project.baseline().read_bytes() == before
    assert list_offered(review("yyn")) == ["@run::baseline", "a::contains", "b::contains"]
    assert project.run().red == ["b::contains"]


def test_a_first_baseline_is_made_of_the_rows_that_were_judged(project, review):
    project.suite()
    project.answer(b="RAISE", c="no")
    project.run()
    assert "Not judged, and so not offered: `b::contains`" in review("na").out
    assert project.entries() == {"a::contains": ("pass", 1)}


def test_a_row_is_held_back_if_it_shares_its_answer_with_one_kept_red(project, review, digline):
    checks = ", ".join(f'Pairwise("Is it {each}?", prefer_higher, name="{each}")' for each in ("apt", "kind"))
    project.suite(checks, "ab", "keep_answers=True", PAIRWISE)
    project.promote()
    project.answer(a="poor 0.1", b="poor 0.1")
    project.run()
    said = review("yyny")
    assert "Not accepted: `a::apt`. That would also turn `a::kind` green" in said.out
    assert project.run().red == ["a::apt", "a::kind"]
    held = project.baseline().read_bytes()
    assert digline(*find_command(said.out, "digline")).status == 0
    together = project.baseline().read_bytes()
    project.baseline().write_bytes(held)
    assert "also turns 1 red row green:\n  a::kind" in review("yqy").out
    assert (project.baseline().read_bytes(), project.run().red) == (together, [])


def test_holding_back_many_shared_answers_takes_no_trial_for_each(project, review, monkeypatch):
    checks = ", ".join(f'Pairwise("Is it {each}?", prefer_higher, name="{each}")' for each in ("apt", "kind"))
    project.suite(checks, "abcdef", "keep_answers=True", PAIRWISE)
    project.promote()
    project.answer(dict.fromkeys("abcdef", "poor 0.1"))
    project.run()
    planning = Mock(wraps=promotion.plan_promotion)
    monkeypatch.setattr(promotion, "plan_promotion", planning)
    assert "Not accepted: `a::apt`, `b::apt`, `c::apt` and 3 more" in review("aqn").out
    assert 0 < planning.call_count <= 3


def test_a_fall_and_a_drift_are_accepted_with_no_call(project, review):
    project.suite("rubric()", "abcdefgh", NOISY)
    project.promote()
    project.answer(a="ok 0.2", b="ok 0.2")
    project.run()
    review("yn")
    assert project.run().red == ["b::llm_rubric"]

    project.edit("suite.py", "rubric()]", "rubric(tolerance=0.2)]")
    project.baseline().unlink()
    project.answer()
    project.promote()
    project.answer(dict.fromkeys("abcdefgh", "ok 0.75"))
    (drift,) = project.run().red
    said = review("y")
    assert list_offered(said) == [drift]
    assert project.run().red == []


@pytest.mark.parametrize(
    ("last", "no_color", "status", "accepted"), [(b"\x04", "", 0, "fail"), (None, "1", 130, "pass")]
)
def test_a_terminal_needs_no_enter_and_ctrl_c_writes_nothing(red, last, no_color, status, accepted):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    before, screen = termios.tcgetattr(theirs), bytearray()

    def shows(words):
        try:
            screen.extend(os.read(ours, 65536))
        except BlockingIOError:
            return words in screen

    command = [sys.executable, "-m", "digline", "review"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as process:
        try:
            wait_until(lambda: shows(b"(1/6)"))
            os.write(ours, b"y")
            wait_until(lambda: shows(b"(2/6)"))
            os.write(ours, last) if last else process.send_signal(signal.SIGINT)
            assert process.wait(60) == status
        finally:
            process.kill()
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[36;1m{+bad" in screen) == (b"\x1b" in screen) == (not no_color)
    assert (red.entries()["a::contains"][0], red.entries()["b::contains"][0]) == (accepted, "pass")


def test_a_new_environment_is_sent_to_a_whole_promotion_of_the_stored_run(project, review, digline):
    project.suite(settings='environments=["prod"], record_responses=False')
    project.run("--digline-env=prod")
    assert digline(*find_command(review("a", "--env=prod").err, "digline")).status == 0
    project.answer(a="no", b="no")
    project.run("--digline-env=prod")
    review("yn", "--env=prod")
    assert project.run("--digline-env=prod").red == ["b::contains"]


def test_a_takes_the_checks_better_rows_at_once_and_strict_rows_are_named(project, review):
    project.suite('Contains("ok"), NotContains("no")', "abc")
    project.answer(c="no")
    project.promote()
    project.answer(a="no", c="ok")
    project.run()
    said = review("a")
    assert "Accepted 2 rows" in said.out
    assert "1 row red in strict mode alone: `c::not_contains`" in said.out
    assert project.run("--digline-strict").red == ["a::not_contains", "c::not_contains"]


def test_a_piped_word_accepts_nothing_even_if_its_first_letter_would_end_the_review(red, review):
    before = red.baseline().read_bytes()
    for word in ("abort\n", "yes\n", "nope"):
        said = review(word, "--row=a::contains")
        assert said.status == 64 and red.baseline().read_bytes() == before


def test_pasted_or_typed_words_accept_nothing_and_a_confirms_with_a_count(red):
    pytest.importorskip("termios")
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(words):
        try:
            screen.extend(os.read(ours, 65536))
        except BlockingIOError:
            return words in screen

    question, ignored = b"(1/6) Accept", b"Press Enter"
    confirmation = b"Accept 2 rows of `contains` (2 entries changed"
    steps = [(b"abort", ignored), (b"\n", question), (b"y\ny\ny\n", ignored), (b"\n", question)]
    steps += [(b"a", confirmation), (b"b", ignored), (b"\n", confirmation), (b"n", question)]
    steps += [(b"a", confirmation), (b"y", b"(3/6)"), (b"q", b"was written")]
    with subprocess.Popen(
        [sys.executable, "-m", "digline", "review"], stdin=theirs, stdout=theirs
    ) as process:
        try:
            wait_until(lambda: shows(question))
            for keys, words in steps:
                screen.clear()
                os.write(ours, keys)
                wait_until(lambda words=words: shows(words))
            assert process.wait(60) == 0
        finally:
            process.kill()
    os.close(ours)
    os.close(theirs)
    assert red.run().red == ["a::llm_rubric", "b::llm_rubric"]


@pytest.mark.parametrize(
    ("keys", "shown", "replaced"), [("y", 3, "abcde"), ("n", 3, ""), ("snyna", 7, "bde")]
)
def test_reworded_answers_are_one_question(project, review, keys, shown, replaced):
    project.suite(cases="abcde", settings="keep_answers=True")
    project.promote()
    project.answer(dict.fromkeys("abcde", "ok then"))
    project.run()
    said = review(keys)
    assert said.out.count("Replace all 5 kept answers") == 1 and len(list_offered(said)) == shown
    cases = json.loads(project.baseline().read_text())["cases"]
    assert "".join(case for case in sorted(cases) if cases[case]["answer"] == ["ok then"]) == replaced


def test_the_question_on_an_aggregate_counts_the_entries_that_it_takes_along(project, review):
    project.suite('rubric(tolerance=0.3), Mean(over="llm_rubric", threshold=0.3, tolerance=0.02)', "abcd")
    project.promote()
    before = project.entries()
    project.answer(dict.fromkeys("abcd", "ok 0.7"))
    project.run()
    said = review("y")
    moved = [label for label, entry in project.entries().items() if entry != before[label]]
    assert f"Accepting it: {len(moved) + 1} entr" in said.out
