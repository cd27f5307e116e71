"""`Pairwise` through the real engine, gate and promotion."""

import random
from dataclasses import replace

import pytest
from msgspec import structs
from scipy.stats import binomtest

from digline.compare.sides import Side
from digline.compare.table import compare
from digline.core import Message, PairReply, Pairwise, PiiAbsent, PiiPattern
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import Gate
from digline.gate.noise.allocation import AlphaAllocation
from digline.gate.pairwise import describe_verdicts, sign_test_p_value
from digline.report.model import build_report
from digline.report.side_by_side import SideBySide
from digline.run import Case, Response
from digline.run.results import Spend
from digline.store.baselines import write_baseline
from tests.support.gating import Quality, Run, after, names, promote, suite_of
from tests.support.pairs import prefer_higher
from tests.support.prompts import find_fenced_data

SIGN_TEST = "@run::sign_test[pairwise]"
NAME = PiiAbsent([PiiPattern("NAME", r"Kim\sLee|\b[A-Z]{4}\b")])


class Judge:
    """Records the blocks that it is shown. As for a provider's judge, no source file is read for it."""

    coordinate = "scripted/higher"

    def __init__(self, decide=prefer_higher):
        self.shown, self._decide = [], decide

    def __call__(self, prompt):
        self.shown.append(find_fenced_data(prompt))
        return self._decide(prompt)


@pytest.fixture
def judge():
    return Judge()


def paired(judge, cases="ab", *checks, **keys):
    return suite_of(cases, Pairwise("Is it good?", judge), *checks, keep_answers=True, **keys)


def summarize(run, only=None):
    rows = [row for label, row in run.rows.items() if only is None or label in only]
    return build_report(run.spec.info, run.gate, rows, run.results, spend=Spend(), run_key=None, notes=())


def test_a_row_is_worse_if_it_loses_and_an_equal_answer_costs_no_call(judge):
    run = after(paired(judge, "abcd"), {}, {"a": 0.1, "b": 0.9, "c": "0.80"})
    assert [run.said(f"{case}::pairwise") for case in "abcd"] == [
        ("failed", "worse"),
        ("passed", "better"),
        ("passed", "unchanged"),
        ("passed", "unchanged"),
    ]
    assert len(judge.shown) == 6


@pytest.mark.parametrize("keys", [{}, {"false_alarms": "1/20"}, {"samples": 2, "min_agreement": 1}])
def test_a_judge_that_always_picks_the_first_answer_makes_no_row_worse(keys):
    suite = paired(lambda prompt: PairReply("first", "It came first."), names(8), **keys)
    run = Run(suite, {}, promote(suite, {}), rest=0.1)
    assert {row.change for row in run.rows.values()} == {"unchanged"}
    verdicts = 8 * keys.get("samples", 1)
    [note] = describe_verdicts(list(run.rows.values()))
    assert note.endswith(f"{verdicts} of {verdicts} verdicts (100%) flipped with the order.")


def test_without_an_approved_answer_a_row_is_new_and_costs_no_call(judge):
    assert Run(paired(judge), {}).said("a::pairwise") == ("passed", "new")
    baseline, edited = promote(paired(judge), {}), paired(judge, [Case("a", {"q": 1}), "b", "c"])
    run = Run(edited, {"a": 0.1, "c": 0.1}, baseline)
    assert run.said("a::pairwise") == run.said("c::pairwise") == ("passed", "new")
    assert run.held_against(baseline, strict=True)["c::pairwise"].outcome == "failed"
    assert judge.shown == []


def test_an_answer_that_was_kept_before_the_check_was_added_is_approved(judge):
    baseline = promote(suite_of(keep_answers=True), {})
    run = Run(paired(judge, "ab", Quality()), {"a": 0.79}, baseline)
    assert (run.red, run.said("b::pairwise")) == (["a::pairwise"], ("passed", "new"))


def test_a_lost_answer_is_an_error_until_the_row_itself_is_promoted(judge):
    suite = paired(judge, "a", Quality(), false_alarms="1/20")
    baseline = replace(promote(suite, {}), answers={})
    baseline = promote(suite, {"a": 0.1}, baseline, only=["a::quality"])
    run = Run(suite, {"a": 0.1}, baseline)
    assert run.red == ["a::pairwise", SIGN_TEST]
    assert "not its approved answer" in run["a::pairwise"].why
    assert run.promoted_over(baseline, ["a::pairwise"]).answers == {"a": "0.1"}


def test_only_the_pairwise_row_replaces_the_approved_answer(judge):
    suite = paired(judge, "ab", Quality())
    baseline = promote(suite, {})
    run = Run(suite, {}, baseline, rest=0.1)
    assert run.promoted_over(baseline, ["a::quality", "@run::baseline"]).answers == baseline.answers
    promoted = run.promoted_over(baseline, ["a::pairwise"])
    entries = {**baseline.entries, "a": dict(baseline.entries["a"])}
    [quality] = [entry for entry in entries["a"].values() if entry.check == "quality"]
    entries["a"][quality.key] = structs.replace(quality, answer="0.8")  # Its own row was not accepted.
    assert (promoted.answers, promoted.entries) == ({"a": "0.1", "b": "0.8"}, entries)
    assert write_baseline(run.promoted_over(promoted, ["a::pairwise"])) == write_baseline(promoted)
    assert run.held_against(promoted)["a::pairwise"].outcome == "passed"


def test_the_answer_to_an_earlier_version_of_a_case_is_never_taken_for_approved(judge):
    first, edited = (paired(judge, [Case("a", {"q": q})], Quality()) for q in (1, 2))
    baseline = promote(first, {})
    other_rows = promote(edited, {"a": 0.6}, baseline, only=["a::quality", "@run::baseline"])
    assert Run(edited, {"a": 0.6}, other_rows).said("a::pairwise") == ("passed", "new")
    own_row = promote(edited, {"a": 0.9}, baseline, only=["a::pairwise"])
    assert Run(first, {}, own_row).said("a::pairwise") == ("passed", "new")
    assert judge.shown == []


def test_verdicts_against_another_approved_answer_do_not_count(judge):
    suite = paired(judge, "a", false_alarms="1/20")
    run, other = after(suite, {"a": 0.1}, {"a": 0.5}), promote(suite, {"a": 0.9})
    for stored in (run, Run(suite, {"a": 0.5})):
        rows = stored.held_against(other)
        assert (rows["a::pairwise"].outcome, rows[SIGN_TEST].outcome) == ("error", "error")
        assert rows["a::pairwise"].now.score is None
    assert run.held_against(None)["a::pairwise"].now.score == 0.5


@pytest.mark.parametrize(
    ("samples", "approved"), [([0.5, 0.9, 0.1], "0.5"), ([0.9, 0.1, 0.5], "0.9"), ([0.8, 0.1, 0.1], "0.1")]
)
def test_the_approved_sample_is_the_most_frequent_or_else_the_first(judge, samples, approved):
    suite = paired(judge, "a", Quality(threshold=0.01), samples=3, min_agreement="2/3")
    assert promote(suite, {"a": samples}, promote(suite, {}), only=["a::pairwise"]).answers == {"a": approved}
    noisy = paired(judge, "a", Quality(), samples=3, false_alarms="1/20")
    assert promote(noisy, {"a": samples}).answers == {"a": str(samples[0])}


@pytest.mark.parametrize("was_masked", [True, False], ids=["same mask", "mask added since"])
@pytest.mark.parametrize(
    "write",
    [
        "{} for Kim Lee".format,
        lambda n: {"n": n, "for": "Kim\nLee"},
        lambda n: [Message("user", "Who?"), Message("assistant", f"{n} for Kim Lee")],
    ],
    ids=["text", "structured", "conversation"],
)
def test_both_answers_are_masked_alike(judge, write, was_masked):
    before = paired(judge, "a", *[NAME] * was_masked)
    baseline, suite = promote(before, {"a": Response(write(1))}), paired(judge, "a", NAME)
    assert Run(suite, {"a": Response(write(1))}, baseline).said("a::pairwise") == ("passed", "unchanged")
    assert judge.shown == []
    shown = summarize(Run(suite, {"a": Response(write(2))}, baseline)).cases["a"].kept_answer
    today, approved = judge.shown[0]
    assert "[NAME]" in shown and "Kim" not in shown
    assert (today.replace("2", "1", 1) == approved, "[NAME]" in today, "Kim" in today) == (True, True, False)


@pytest.mark.parametrize(
    "write", [str, lambda text: {"text": text}, lambda text: [Message("assistant", text)]]
)
def test_an_answer_that_was_cut_is_an_error(judge, write):
    long = {"a": Response(write("x " * 100_001))}
    promoting = Run(paired(judge, "a"), long, promote=True)
    assert promoting["a::pairwise"].outcome == "error"
    today = after(paired(judge, "a"), {}, long)["a::pairwise"]
    assert today.now.reason.startswith("the answer is cut at 200,000 characters")
    kept = replace(
        promote(paired(judge, "a"), {}), answers={"a": promoting.results["a"].evidence.answer(0).text}
    )
    assert Run(paired(judge, "a"), {}, kept)["a::pairwise"].now.reason.startswith(
        "the approved answer is cut"
    )
    assert judge.shown == []


@pytest.mark.parametrize("only", [None, [SIGN_TEST, "a::quality"]])
def test_a_promotion_counts_the_answers_that_it_replaces_unjudged(judge, only):
    before, suite = (paired(judge, cases, Quality(), false_alarms="1/20") for cases in ("abc", "abcd"))
    named = frozenset(only or ["a::pairwise", "b::pairwise"])
    said = summarize(Run(suite, {"a": 0.79, "b": 0.1}, promote(before, {}), promote=True, named=named), only)
    assert judge.shown == []
    assert said.notes[0].startswith("The promotion replaced 2 approved answers without judging: `a`, `b`.")
    assert said.changed_answers == ()
    assert not any("no approved answer" in note for note in said.notes)


@pytest.mark.parametrize("keys", [{}, {"false_alarms": "1/20"}])
@pytest.mark.parametrize("is_live", [True, False])
def test_a_whole_promotion_keeps_the_approved_answer_of_a_loser(judge, keys, is_live):
    baseline = promote(paired(judge, "abc", **keys), {})
    script = {"a": 0.1, "b": 0.9, "c": "0.80", "d": 0.1}
    promotion = Run(paired(judge, "abcd", **keys), script, baseline, promote=is_live).plan_over(baseline)
    assert promotion.new_baseline.answers == {"a": "0.8", "b": "0.9", "c": "0.80", "d": "0.1"}
    replaced, kept = promotion.approval_notes
    assert (
        replaced == "The promotion replaced 2 approved answers, where today's was judged no worse: `b`, `c`."
    )
    assert kept.startswith("The promotion kept 1 approved answer, where today's lost") and "`a`" in kept


def test_an_answer_stays_approved_if_one_check_prefers_it_or_all_are_new(judge):
    baseline = promote(paired(judge, "a"), {})
    always_ties = Pairwise("Is it kind?", Judge(lambda prompt: PairReply("tie", "So.")), name="kind")
    edited = suite_of("a", always_ties, Pairwise("Is it clear?", judge), keep_answers=True)
    promoted = promote(edited, {"a": 0.1}, baseline)
    assert promoted.answers == {"a": "0.8"}
    assert Run(edited, {}, promoted, strict=True).red == []


def test_rows_with_no_approved_answer_are_counted_until_they_are_promoted(judge):
    first, edited = (paired(judge, [Case("a", {"q": q}), "b"], Quality()) for q in (1, 2))
    baseline = promote(first, {})
    assert summarize(Run(first, {}, baseline)).notes == ()
    assert summarize(Run(first, {})).notes[0].startswith("2 `Pairwise` rows have no approved answer")
    promoting = Run(edited, {}, baseline, promote=True, accept_suite_changes=True)
    note = (
        "1 `Pairwise` row has no approved answer, and so was not judged: `a::pairwise`. "
        "To approve one, run `pytest --digline-promote FILE::CASE::CHECK` with its row's node id."
    )
    for only in (["@run::baseline"], ["a::quality"]):
        later = Run(edited, {"a": 0.79}, promoting.promoted_over(baseline, only))
        assert summarize(promoting, only).notes == (note,)
        assert [said for said in summarize(later).notes if "strict mode" not in said] == [note]
    assert summarize(promoting, ["a::pairwise"]).notes == ()


def test_an_interval_reaches_no_further_than_a_score_can_move_from_the_tie(judge):
    run = after(paired(judge, "a", samples=3, min_agreement="2/3"), {}, {"a": [0.1, 0.1, 0.9]})
    assert run["a::pairwise"].interval == (-0.5, 0.5)


def test_a_mask_that_is_gone_is_an_error_where_it_left_a_mark(judge):
    script = {"a": "1 for Kim Lee"}
    baseline = promote(paired(judge, "ab", NAME), script)
    run = Run(paired(judge), script, baseline)
    assert (run["a::pairwise"].outcome, run["b::pairwise"].outcome, judge.shown) == ("error", "passed", [])
    assert "masked for `NAME`" in run["a::pairwise"].now.reason
    named = frozenset(["a::pairwise", "@run::baseline"])
    assert (
        Run(paired(judge), script, promote(paired(judge), script, baseline, only=named, named=named)).red
        == []
    )


def test_the_judge_is_shown_nothing_that_belongs_to_one_answer(judge):
    suite = paired(judge, [Case("a", context=["Boats sail."]), Case("b", turns=["When?", "Sure?"])])
    after(suite, {}, {"a": Response("0.1", input="When?", context=["Found today."]), "b": [0.2, 0.3]})
    transcript = "user: When?\nassistant: {}\nuser: Sure?\nassistant: {}".format
    assert judge.shown[::2] == [
        ["Boats sail.", "When?", "0.1", "0.8"],
        [transcript(0.2, 0.3), transcript(0.8, 0.8)],
    ]


def test_the_score_table_counts_only_verdicts_against_one_approved_answer(judge):
    def tabulate(run, baseline):
        gate = Gate(run.config, BaselineLookup(baseline))
        table = build_report(
            run.spec.info, gate, [], run.results, spend=Spend(), run_key=None, notes=()
        ).scores
        cells = [cell for _, cell in table.list_last_scores()]
        assert not any(cell.pass_rate or cell.pass_difference for cell in cells)
        return [(cell.cases, cell.value, cell.difference.change) for cell in cells]

    baseline, other = promote(paired(judge), {}), promote(paired(judge), {"a": 0.2})
    suite = paired(judge, "abc")
    run = Run(suite, {"a": 0.1}, baseline)
    assert tabulate(run, baseline) == [(2, 0.25, -0.25)]
    assert (tabulate(run, other), tabulate(run, None)) == ([(1, 0.5, 0)], [])
    sides = [Side.of_run(each.config, each.results) for each in (Run(suite, {"a": 0.3}, other), run)]
    assert compare(sides).lines[0].cells[1].difference.change == 0


def test_side_by_side_leaves_out_scores_against_other_approved_answers(judge):
    def set_side_by_side(*approved):
        runs = [after(paired(judge), {"a": each, "b": each}, {}) for each in approved]
        shown = SideBySide.of([(summarize(run), run.config, run.results) for run in runs])
        return [list(map(bool, line.cells)) for line in shown.table.lines if line.is_score], shown.notes

    why = "each run was judged against its own approved answers, so the scores cannot be compared."
    assert set_side_by_side(0.1, 0.1) == ([[True, True]], ())
    assert set_side_by_side(0.1, 0.2, 0.3) == ([], (f"`pairwise` is left out: {why}",))
    assert set_side_by_side(0.1, 0.1, 0.3) == (
        [[True, True, False]],
        (f"`pairwise` is left out for `dev (3)`: {why}",),
    )


def test_the_sign_test_agrees_with_scipy():
    for cases in (1, 2, 5, 13, 60, 2000):
        for lost in range(0, cases + 1, cases // 40 + 1):
            expected = binomtest(lost, cases, alternative="greater").pvalue
            assert sign_test_p_value(lost, cases - lost) == pytest.approx(expected, rel=1e-9, abs=1e-300)
    assert sign_test_p_value(0, 0) == 1


def test_under_false_alarms_losses_are_dips_and_the_sign_test_is_the_gate(judge):
    suite = paired(judge, [*names(7), Case("canary", canary=True)], false_alarms="1/20")
    baseline = promote(suite, {})
    few = Run(suite, dict.fromkeys(names(4), 0.1), baseline, rest="0.80")
    assert (few.red, few.said("c0::pairwise"), set(few.calls.values())) == ([], ("passed", "dip"), {1})
    many = Run(suite, dict.fromkeys([*names(4), "canary"], 0.1), baseline)
    assert many.red == [SIGN_TEST]
    assert many[SIGN_TEST].details == ("won 0, tied 3, lost 5: p = 0.031, and it fails at 0.05",)
    assert [each.case for each in many[SIGN_TEST].moved_cases] == [*names(4), "canary"]
    assert many.gate.list_notes([]) == []
    loss = many["c0::pairwise"]
    assert many.gate.list_notes([loss, many[SIGN_TEST]]) == []
    assert many.gate.list_notes([loss]) == [
        f"Warning: only `{SIGN_TEST}` can fail these losses, and it was not run."
    ]
    promoted = many.promoted_over(baseline, [SIGN_TEST])
    assert list(promoted.answers.values()).count("0.1") == 5
    assert many.held_against(promoted)[SIGN_TEST].change == "unchanged"
    assert Run(suite, {}, baseline, rest=0.9).said(SIGN_TEST) == ("passed", "better")


@pytest.mark.parametrize("keys", [{}, {"samples": 3, "min_agreement": 1}])
def test_where_the_other_answers_are_the_same_a_loser_is_asked_again(judge, keys):
    suite = paired(judge, names(8), false_alarms="1/20", **keys)
    baseline = promote(suite, {})
    run = Run(suite, {"c0": 0.1, "c1": [0.1, 0.1, 0.8], "c2": [0.1, 0.9]}, baseline)
    assert run.red == ["c0::pairwise"]
    assert run["c0::pairwise"].why == "lost to the approved answer in both orders, on each of 4 samples"
    assert run.said("c1::pairwise") == run.said("c2::pairwise") == ("passed", "dip")
    assert [run.calls[case] for case in names(4)] == [4, 3, 2, 1]
    assert run[SIGN_TEST].details[0].startswith("won 0, tied 5, lost 3")

    accepted = run.promoted_over(baseline, ["c0::pairwise"])
    assert not any(row.is_red for row in run.held_against(accepted).values())
    for draws in ([0.1, None], [0.1, 0.1, None]):
        assert Run(suite, {"c0": draws}, baseline)["c0::pairwise"].outcome == "error"


def test_too_few_cases_are_warned_of_and_never_noise_gates_them(judge):
    run = after(paired(judge, names(4), false_alarms="1/20"), {}, dict.fromkeys(names(4), 0.1))
    assert run.red == []
    assert (
        "can never fail: that takes 5 cases with an approved answer, and it has 4"
        in run.gate.list_notes([])[0]
    )
    suite = paired(judge, false_alarms="1/20", never_noise=["pairwise"])
    assert after(suite, {}, {"a": 0.1}).red == ["a::pairwise"]


def test_the_cases_own_checks_share_a_sign_test_and_all_alphas_add_up(judge):
    own = [Pairwise("Is it kind?", judge, name="kind"), Quality("own")]
    suite = paired(judge, [Case(each, assertions=own) for each in names(8)], Quality(), false_alarms="1/20")
    run = after(suite, {}, dict.fromkeys(names(8), 0.799))
    assert run.red == [SIGN_TEST, "@run::sign_test"]
    allocation = AlphaAllocation(run.gate)
    others = 16 * allocation.row_alpha  # The drift rows of checks that never varied cost nothing.
    sign_tests = [run.gate.run_rows[name] for name in ("sign_test[pairwise]", "sign_test")]
    assert others + sum(test.alpha for test in sign_tests) == pytest.approx(0.05)


def count_red_runs(cases, trials, fall=0.0):
    """Each trial promotes afresh. Answers vary, and the judge is noisy and leans to the first answer."""
    rng = random.Random(1)

    def judge(prompt):
        first, second = map(float, find_fenced_data(prompt))
        return PairReply("first" if first - second + rng.gauss(0.3, 0.5) > 0 else "second", "So.")

    def draw(less):
        return {case: rng.gauss(-less, 1) for case in names(cases)}

    suite = paired(Judge(judge), names(cases), false_alarms="1/20")
    return sum(bool(after(suite, draw(0), draw(fall)).red) for _ in range(trials))


def test_an_unchanged_system_keeps_the_promise_and_a_worse_one_is_caught():
    assert count_red_runs(12, trials=200) <= 200 / 20
    assert count_red_runs(12, trials=10, fall=2) >= 8
