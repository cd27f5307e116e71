import pytest

from digline.core import TEXT_ONLY, Refusal, check
from tests.support.verdicts import judged


def returning(value, **options):
    return check(lambda inputs: value, name="mine", **options)


def test_a_check_is_named_after_its_function():
    @check
    def is_brief(inputs):
        return len(inputs.output) < 5

    verdicts = [judged(is_brief, output) for output in ("ok", "far too long", {"a": 1})]
    assert [verdict.status for verdict in verdicts] == ["pass", "fail", "pass"]
    assert verdicts[0].name == is_brief.name == "is_brief"


def test_settings_and_async_functions():
    @check(name="share", threshold="1/2", tolerance=0.1, accepts=TEXT_ONLY)
    async def half(inputs):
        return 0.5, "half of it"

    verdict = judged(half)
    assert (verdict.name, verdict.status, verdict.tolerance) == ("share", "pass", 0.1)
    assert verdict.reason == "half of it"
    assert judged(half, {"a": 1}).status == "error"


@pytest.mark.parametrize(("value", "score"), [(True, 1), (0, 0), (0.25, 0.25), ((False, "no"), 0)])
def test_bools_and_scores_are_read(value, score):
    assert judged(returning(value)).score.score == score


@pytest.mark.parametrize("value", [None, "yes", 7, -0.1, float("nan"), [True], (True, 3), ("why", True)])
def test_any_other_result_is_an_error(value):
    assert judged(returning(value)).status == "error"


def test_an_exception_is_an_error_with_its_line_and_spoils_no_later_case():
    @check
    def has_total(inputs):
        return inputs.output["total"] > 0

    reason = judged(has_total, {}).reason
    assert reason.startswith("`has_total` raised KeyError: 'total' (test_function.py, line ")
    assert judged(has_total, {"total": 1}).passed


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: check(lambda inputs: True), "no name"),
        (lambda: check("brief"), "by keyword"),
        (lambda: check(lambda output, expected: True, name="two"), "one argument"),
        (lambda: returning(True, threshold=0), "`threshold`"),
        (lambda: returning(True, accepts="text"), "`accepts`"),
    ],
)
def test_misuse_is_refused(build, cause):
    with pytest.raises(Refusal, match=cause):
        build()
