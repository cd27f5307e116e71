from dataclasses import asdict

import pytest

from digline.core import Equals, Mean, Message, Refusal
from digline.run import Calibration, Case
from digline.run.case import at_turn

BAND = Calibration("Half right.", "llm_rubric", "1/4", 0.75)


def test_values_are_put_in_normal_form():
    case = Case(7, context=["Timetable"], assertions=[Equals()])
    assert (case.id, case.context, case.assertions, BAND.low) == ("7", ("Timetable",), (Equals(),), 0.25)


@pytest.mark.parametrize(
    ("fields", "key", "cause"),
    [
        ({"id": " "}, "id", "text or a whole number"),
        ({"suspended": "false"}, "suspended", "the reason"),
        ({"label": "postive"}, "label", "did you mean `positive`"),
        ({"context": "Timetable"}, "context", "a list"),
        ({"canary": True, "group": "fares"}, "group", "in no aggregate"),
        ({"canary": True, "calibration": BAND}, "canary", "never both"),
        ({"calibration": BAND, "turns": ["Hi"]}, "turns", "never calls the target"),
        ({"assertions": [Mean("equals", 1, 0)]}, "assertions", "spans cases"),
        ({"assertions": [Equals]}, "assertions", "call it"),
        ({"assertions": [len]}, "assertions", "`@check`"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, key, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        Case(**{"id": "a", **fields})
    assert [problem.key for problem in caught.value.problems] == [key]


@pytest.mark.parametrize("band", [(0, 0.5), (0.5, 1), (0.6, 0.4)])
def test_a_band_lies_strictly_between_zero_and_one(band):
    with pytest.raises(Refusal, match="0 < low <= high < 1"):
        Calibration("Half right.", "llm_rubric", *band)


def test_a_turn_is_seen_on_a_copy():
    case = Case("a", turns=["Hi", "Bye"])
    history = (Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Bye"))
    seen = at_turn(case, history)
    assert (seen.turn, seen.earlier, case.history, case.turn) == ("Bye", history[:2], (), None)


@pytest.mark.parametrize("cell", ["N", "-", "none", "n/a", "NULL", "nan", "off", "0.0", "FALSO"])
def test_a_placeholder_does_not_suspend_a_case(cell):
    with pytest.raises(ValueError, match="`suspended` takes the reason"):
        Case("a", suspended=cell)


def test_turns_share_a_session_that_is_no_part_of_the_case():
    case = Case("c", turns=["Hi", "Bye"])
    sample, other = at_turn(case, ()), at_turn(case, ())
    at_turn(sample, ()).carried["token"] = "t-1"
    later = at_turn(sample, ())
    assert (later.conversation_id, later.carried) == (sample.conversation_id, {"token": "t-1"})
    assert other.conversation_id != sample.conversation_id
    assert other.carried == case.carried == {}
    assert (later, repr(later), asdict(later)) == (case, repr(case), asdict(case))
