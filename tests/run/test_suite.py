import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from digline import core
from digline.core import Contains, Equals, Mean, Recall, Refusal, Selection
from digline.gate.build_spec import build_spec
from digline.run import Calibration, Case, Suite
from digline.run.suite import LoadedSuite
from digline.run.warnings import find_warnings

RUBRIC = core.LlmRubric("Is clear", print, 0.7, 0.1)
RECALL = Recall("equals", 0.5, 0)
WITHIN, INCLUDES = Selection("within", "offered"), Selection("includes", "required")
SAMPLED = {"samples": 3, "min_agreement": "2/3"}


def suite(assertions=None, cases=None, **options):
    assertions = [Equals()] if assertions is None else assertions
    return Suite("ferries", "dev", "desk", assertions, [Case("a")] if cases is None else cases, **options)


def calibrating(name, **fields):
    return Case("band", calibration=Calibration("Half right.", name, 0.3, 0.7), **fields)


class Custom(core.AssertionBase):
    def __init__(self, **changes):
        declared = {
            "name": "custom",
            "threshold": "1/2",
            "tolerance": 0,
            "accepts": core.TEXT_ONLY,
            **changes,
        }
        vars(self).update({key: value for key, value in declared.items() if value is not None})

    def __call__(self, inputs):
        return self._binary(True, "fine")


@pytest.mark.parametrize(
    ("declared", "key", "cause"),
    [
        ({"assertions": []}, "assertions", "there is no check"),
        ({"cases": []}, "cases", "`cases` is empty"),
        ({"cases": [Case(1), Case("1")]}, "cases", "has the id `1`"),
        ({"cases": [Case("@run")]}, "cases", "`@run`"),
        ({"samples": 5}, "min_agreement", 'for example "3/5"'),
        ({"samples": 3, "min_agreement": "1/2"}, "min_agreement", '"2/3"'),
        ({"min_agreement": "2/3"}, "min_agreement", "1 sample cannot give"),
        ({"run_assertions": [Contains("a")]}, "run_assertions", "judges one case"),
        ({"assertions": [Equals(), Mean("equal", 1, 0)]}, "assertions", "Did you mean `equals`?"),
        ({"assertions": [Equals(), Equals(), Mean("equals", 1, 0)]}, "assertions", "2 checks"),
        ({"assertions": [RECALL], "cases": [Case("a", assertions=[Equals()])]}, "assertions", "of the suite"),
        ({"run_assertions": [RECALL]}, "cases", "none on case `a`"),
        ({"run_assertions": [Mean("equals", 1, 0, True)]}, "assertions", "has a `group`"),
        (
            {"assertions": [Equals(), RECALL], "cases": [Case("a", canary=True)], **SAMPLED},
            "assertions",
            "no case",
        ),
        ({"cases": [Case("a", canary=True)], "samples": 1}, "samples", "`canary` is set on case `a`"),
        (
            {"assertions": [RUBRIC], "cases": [calibrating("llm_rubric")], "samples": 1},
            "samples",
            "`calibration` is set",
        ),
        ({"cases": [calibrating("equals")], **SAMPLED}, "cases", "not a judged check"),
        ({"assertions": [RUBRIC], "cases": [calibrating("rubric")], **SAMPLED}, "cases", "`llm_rubric`"),
        ({"assertions": [RUBRIC] * 2, "cases": [calibrating("llm_rubric")], **SAMPLED}, "cases", "2 checks"),
        ({"counted_only": ["equals"]}, "counted_only", "no aggregate counts"),
        ({"never_noise": ["equals"], "samples": 1}, "never_noise", "under the fixed rule"),
        ({"never_noise": ["equal"], "false_alarms": 0.05, **SAMPLED}, "never_noise", "`equals`?"),
        ({"false_alarms": "1/20", "samples": 1}, "false_alarms", "3 or more"),
        ({"baseline_samples": 20, **SAMPLED}, "baseline_samples", "under the fixed rule"),
        ({"baseline_samples": 2}, "baseline_samples", "every case gets 3"),
        ({"false_alarms": 1, **SAMPLED}, "false_alarms", "promises nothing"),
        ({"cases": [Case("a", without=["equal"])]}, "cases", "`without` in case `a` names `equal`"),
        ({"cases": [Case("a", without=["equals"]), Case("b")]}, "cases", "in case `a`, no check applies"),
        ({"assertions": [core.Repeated(WITHIN, 2, 1)]}, "assertions", "choosing nothing"),
        ({"assertions": [WITHIN, Selection("includes", selected_key="other")]}, "assertions", "`selected`"),
        (
            {"assertions": [WITHIN, INCLUDES], "cases": [Case("a", without=["required"]), Case("b")]},
            "cases",
            "case `a`",
        ),
        ({"environments": ["live", "Live"]}, "environments", "`live` is declared twice"),
        ({"environments": ["dev"]}, "environments", "`dev` is declared twice"),
        ({"environments": ["../live"]}, "environments", "can be a folder"),
        ({"keep_answers": True, "record_responses": False}, "keep_answers", "record_responses"),
        ({"assertions": [Custom(name=None)]}, "assertions", "`Custom`: it lacks `name`"),
        ({"assertions": [Custom(threshold=0)]}, "assertions", "`threshold` takes"),
        ({"assertions": [Custom(accepts={"txt"})]}, "assertions", "`accepts` takes"),
        ({"assertions": [Custom(KIND="aggregate")]}, "assertions", "cannot be custom"),
        ({"cases": [Case("a", assertions=[Custom(tolerance=None)])]}, "cases", "lacks `tolerance`"),
    ],
)
def test_an_incoherent_suite_is_refused_with_the_key_at_fault(declared, key, cause):
    with pytest.raises(Refusal, match=re.escape(cause)) as caught:
        suite(**declared)
    assert [problem.key for problem in caught.value.problems] == [key]


def test_all_problems_come_at_once_and_each_once_however_many_cases_have_it():
    with pytest.raises(Refusal, match="20,000 cases") as caught:
        suite([Equals(), WITHIN, RECALL], [Case(number) for number in range(20_000)], samples=2)
    assert len(caught.value.problems) == 3
    assert len(str(caught.value)) < 1000


def test_a_custom_dataclass_is_refused_as_it_is_built():
    @dataclass(frozen=True, slots=True)
    class Unfinished(core.AssertionBase):
        name: str = "unfinished"

    with pytest.raises(Refusal, match=r"(?s)lacks `threshold`, `tolerance`, `accepts`.*no `__call__"):
        Unfinished()


def test_a_custom_checks_fraction_is_read():
    assert suite([Custom()]).assertions[0].threshold == 0.5


def test_aggregates_are_sorted_out_and_may_share_a_name():
    built = suite([RECALL, Equals()], [Case("a", label="positive")], run_assertions=[RECALL])
    assert (built.assertions, built.run_assertions) == ((Equals(),), (RECALL, RECALL))


def checks_of(built, case):
    config = build_spec(LoadedSuite(Path("suite.py"), built, str, built.environment)).config
    return tuple(check.implementation for check in config.checks_of(case.id))


def test_cases_that_are_not_counted_need_no_label():
    cases = [
        Case("a", label="positive"),
        Case("b", canary=True),
        Case("c", without=["equals"]),
        calibrating("llm_rubric"),
    ]
    wrapped = core.Repeated(RUBRIC, 2, 1)
    built = suite([Equals(), wrapped, RECALL], cases, counted_only=["equals"], **SAMPLED)
    assert [checks_of(built, case) for case in cases] == [(Equals(), wrapped)] * 2 + [(wrapped,)] * 2


def test_a_cases_own_checks_come_last_and_can_replace_the_suites():
    case = Case("a", without=["contains"], assertions=[Contains("b"), INCLUDES])
    assert checks_of(suite([Contains("a"), WITHIN], [case, Case("b", assertions=[INCLUDES])]), case) == (
        WITHIN,
        Contains("b"),
        INCLUDES,
    )


def test_per_case_checks_alone_make_a_suite():
    case = Case("a", assertions=[Equals()])
    built = suite([], [case], never_noise=["equals"], false_alarms="1/20", **SAMPLED)
    assert checks_of(built, case) == (Equals(),)


def test_a_check_that_every_case_goes_without_is_refused():
    with pytest.raises(ValueError, match="every case is `without` `b`"):
        Suite("t", "e", "n", [Contains("a"), Contains("b", name="b")], [Case("one", without=["b"])])


def labelled(*labels, **fields):
    return [Case(f"{label}-{len(fields)}", label=label, **fields) for label in labels]


@pytest.mark.parametrize(
    ("aggregate", "cases", "words"),
    [
        (core.Precision, labelled("positive"), 'never fail.*labelled "negative". Add one'),
        (
            core.Precision,
            labelled("positive") + labelled("negative", suspended="Closed."),
            "Bring a suspended one",
        ),
        (core.Precision, labelled("negative"), 'never pass.*labelled "positive"'),
        (core.Recall, labelled("negative"), "never pass"),
        (core.F1, labelled("negative"), "never pass"),
    ],
)
def test_an_aggregate_whose_verdict_the_labels_settle_is_refused(aggregate, cases, words):
    with pytest.raises(Refusal, match=words):
        suite([Equals(), aggregate("equals", 0.5, 0)], cases)
    assert suite([Equals(), core.Accuracy("equals", 0.5, 0)], cases).run_assertions


def test_a_group_whose_precision_cannot_fall_gets_a_warning():
    cases = [*labelled("positive", "negative", group="mixed"), Case("c", label="positive", group="urgent")]
    (warning,) = find_warnings(suite([Equals(), core.Precision("equals", 0.5, 0, by_group=True)], cases))
    assert "no case labelled negative: `urgent`." in warning


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("Politeness, 1 to 5, 1 is rude", "[1, 5]"),
        ("Rate it 0-100.", "[0, 100]"),
        ("On a 1–10 scale", "[1, 10]"),
        ("Score between 1 and 7 for tone", "[1, 7]"),
        ("From 1 (rude) to 5 (kind)", "[1, 5]"),
        ("Mark it out of 10", "[0, 10]"),
        ("Use a 5-point scale", "[1, 5]"),
        ("Answers in 1 to 3 sentences", None),
        ("Says that we open 9 to 5, on 2031-01-05, for $1-5.", None),
        ("Score from 0 to 1.", None),
        ("Names 2 out of 3 ports", None),
    ],
)
def test_a_rubric_that_names_a_range_and_has_no_scale_gets_one_warning(text, scale):
    def warnings(**options):
        check = core.Repeated(core.LlmRubric(text, print, 0.7, 0.1, **options), 2, 1)
        return list(find_warnings(suite([], [Case(each, assertions=[check]) for each in "ab"])))

    assert [f"Add `scale = {scale}`" in each for each in warnings()] == ([True] if scale else [])
    assert warnings(scale=[0, 1]) == []
