"""A provider's judges against a real model, with the token cap that only Python can set."""

import pytest

from digline.core import EvaluatorInputs, Faithfulness, LlmRubric
from digline.providers.registry import find_provider

ANSWER = EvaluatorInputs("The rye loaf is baked on Fridays.", context=["We bake rye every Friday."])


@pytest.mark.parametrize("kind", ["rubric", "claims"])
def test_a_judge_cut_off_before_its_verdict_is_an_error_that_names_the_cap(live, kind):
    provider = find_provider(live.provider)
    if kind == "rubric":
        check = LlmRubric("It names a day.", provider.judge(live.model, max_tokens=2), 0.5, 0.1)
    else:
        check = Faithfulness(provider.claim_judge(live.model, max_tokens=2), 0.5, 0.1)
    verdict = check(ANSWER)
    assert (verdict.status, verdict.score.score) == ("error", None)
    assert "cap of 2 tokens" in verdict.reason
