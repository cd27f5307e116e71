"""What every provider's target does alike."""

import json

import pytest

from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.core.values import Message, Usage
from digline.providers.anthropic import ANTHROPIC_PRICING, AnthropicTarget
from digline.run import Case
from digline.run.case import at_turn
from digline.targets import ModelPrice, Pricing
from tests.support.models import Says

one_protocol = pytest.mark.parametrize("protocol", ["chat"])
HISTORY = [Message("user", "Hi"), Message("assistant", "Hello {turn}"), Message("user", "Dogs?")]


def test_a_reply_has_one_shape_and_counts_cached_tokens_once(models, target, case):
    models.script = lambda asked: Says("At nine.", fresh=200, cache_read=600, cache_write=100, output=40)
    asking = target(system="You sell tickets.", max_tokens=64, temperature=0)
    response = asking(case)
    (asked,) = models.asked
    assert (asked.model, asked.system) == (asking.model, "You sell tickets.")
    assert asked.messages == [("user", "Answer briefly: When does the ferry leave?")]
    assert (response.output, response.input, response.tool_calls) == ("At nine.", asked.prompt, ())
    assert response.usage == Usage(200, 40, 600, 100)
    assert response.latency_ms > 0
    metadata = dict(response.metadata)
    rates = metadata.pop("rates")
    assert metadata == {
        "model": asking.model,
        "config": {"provider": asking.PROVIDER, "model": asking.model, "max_tokens": 64, "temperature": 0},
        "finish": "stop",
        "tools": [],
        "input_tokens": 200,
        "output_tokens": 40,
        "cache_read_tokens": 600,
        "cache_write_tokens": 100,
    }
    assert rates.pop("pricing") == "list"
    assert response.cost_usd == ModelPrice(**rates).cost(response.usage) > 0


def test_tool_calls_have_one_shape(models, target, case):
    models.script = lambda asked: Says(
        finish="tool_use", calls=[("timetable", {"port": "Oban"}), ("book", {})]
    )
    response = target(tools=[{"name": "timetable"}, {"name": "book"}])(case)
    unrun = {"status": "not_reported", "result_absence": "not_reported"}
    assert response.tool_calls == (
        {"tool": "timetable", "arguments": {"port": "Oban"}, **unrun},
        {"tool": "book", "arguments": {}, **unrun},
    )
    assert (response.metadata["finish"], response.metadata["tools"]) == ("tool_use", ["timetable", "book"])


@pytest.mark.parametrize("finish", ["length", "filtered"])
def test_the_finish_reason_has_one_vocabulary(models, target, case, finish):
    models.script = lambda asked: Says("At ni", finish)
    response = target()(case)
    assert (response.output, response.metadata["finish"]) == ("At ni", finish)


@pytest.mark.parametrize(
    "finish", ["pause_turn", "server_timeout", "abort", "insufficient_system_resource", None]
)
def test_any_other_ending_is_an_error_that_was_billed(models, target, case, finish):
    models.script = lambda asked: Says("At ni", finish)
    with pytest.raises(CallError, match=finish or "gave no usable reply") as caught:
        target()(case)
    assert caught.value.cost_usd > 0


@pytest.mark.parametrize(
    ("finish", "words"),
    [
        ("length", "cap of 64 tokens"),
        ("filtered", "was filtered"),
        ("reasoning_deadline_exceeded", "`reasoning_deadline_exceeded`"),
        ("content_filter: PROHIBITED_CONTENT", "`content_filter: PROHIBITED_CONTENT`"),
    ],
)
def test_an_answer_that_never_began_is_an_error_that_was_paid_for(models, target, case, finish, words):
    models.script = lambda asked: Says("", finish)
    with pytest.raises(CallError, match=words) as caught:
        target(max_tokens=64)(case)
    assert caught.value.usage == Usage(200, 40)
    assert caught.value.cost_usd > 0


def test_a_reply_that_counts_nothing_has_no_cost(models, target, case):
    models.script = lambda asked: Says("At nine.", fresh=0, output=0)
    response = target()(case)
    assert (response.usage, response.cost_usd) == (None, None)


def test_case_data_arrives_unchanged_but_for_half_a_surrogate_pair(models, target):
    target()(Case("c", {"question": "Πότε {question} {{ x }} ${DIGLINE_X} \0 \ud83d"}))
    assert models.asked[0].prompt == "Answer briefly: Πότε {question} {{ x }} ${DIGLINE_X} \0 \\ud83d"


def test_each_user_turn_goes_through_a_prompt_that_has_turn(models, target, prompt):
    prompt.write_text("[{desk}] {turn}")
    case = Case("c", {"desk": "Oban"}, turns=["Hi", "Dogs?"])
    assert target().case_problems([case]) == []
    target()(at_turn(case, HISTORY))
    assert models.asked[0].system is None
    assert models.asked[0].messages == [
        ("user", "[Oban] Hi"),
        ("assistant", "Hello {turn}"),
        ("user", "[Oban] Dogs?"),
    ]


def test_a_recording_is_sent_as_it_was_with_its_system_text(models, target, prompt):
    prompt.write_text("Q: {turn}")
    chat = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Dogs?")]
    case = Case("c", turns=[{"role": role, "content": content} for role, content in chat])
    target(system="Be kind.")(at_turn(case, case.turns))
    assert models.asked[0].system == "Be kind.\n\nBe brief."
    assert models.asked[0].messages == [*chat[1:3], ("user", "Q: Dogs?")]


@one_protocol
def test_a_prompt_without_turn_joins_the_system_text(models, target, prompt):
    prompt.write_text("You work at {desk}.")
    response = target(system="Be kind.")(at_turn(Case("c", {"desk": "Oban"}, turns=["Hi", "Dogs?"]), HISTORY))
    assert models.asked[0].system == "Be kind.\n\nYou work at Oban."
    assert models.asked[0].messages == [(each.role, each.content) for each in HISTORY]
    assert response.input == "Dogs?"


@one_protocol
def test_both_files_are_artifacts_and_both_read_variables(models, target, prompt, monkeypatch):
    monkeypatch.chdir(prompt.parent)
    (system := prompt.with_name("system.md")).write_text("You work at {desk}.")
    asking = target(prompt_file="prompt.md", system_file="system.md")
    assert (asking.artifacts(), asking.variables) == ((prompt, system), {"question", "desk"})
    cases = [Case("a", {"question": "?"}), Case("b", {"question": "?"}), Case("c", suspended="on hold")]
    (problem,) = asking.case_problems(cases)
    assert "system.md uses `{desk}`, but `desk` is not in the `vars` of 2 cases (`a`, `b`)" in problem
    with pytest.raises(CallError, match="needs a value for `desk`"):
        asking(cases[0])
    assert not models.asked


def test_an_unpriced_model_is_refused_before_any_call(models, target, case):
    asking = target(model="tern-2")
    (problem,) = asking.case_problems([case])
    assert "[target.pricing]" in problem
    for attempt in (lambda: asking(case), lambda: asking.preflight([case])):
        with pytest.raises(CallError, match="no price is known") as caught:
            attempt()
        assert caught.value.systemic
    assert not models.asked


def test_a_declared_price_is_used_and_recorded(prompt, case):
    pricing = ANTHROPIC_PRICING.override("claude-sonnet-5", ModelPrice(1000, 5000))
    rates = {"input_per_mtok": 1000, "output_per_mtok": 5000}
    asking = AnthropicTarget(prompt, "claude-sonnet-5", pricing=pricing)
    response = asking(case)
    assert (response.cost_usd, response.metadata["rates"]) == (0.4, {**rates, "pricing": "declared"})
    assert asking.facts().declared_price == rates
    assert AnthropicTarget(prompt, "claude-haiku-4-5", pricing=pricing).facts().declared_price is None


def test_a_subclass_parses_the_reply(models, prompt, case):
    class Structured(AnthropicTarget):
        def parse(self, text):
            return json.loads(text)

    asking = Structured(prompt, "claude-haiku-4-5", max_tokens=9)
    models.script = lambda asked: '{"hour": 9}'
    assert asking(case).output == {"hour": 9}
    models.script = lambda asked: Says('{"ho', "length")
    with pytest.raises(
        CallError, match=r'Structured.parse` raised JSONDecodeError.*`{"ho`.*cap of 9'
    ) as caught:
        asking(case)
    assert caught.value.cost_usd > 0
    assert (
        asking.facts().fingerprint != AnthropicTarget(prompt, asking.model, max_tokens=9).facts().fingerprint
    )


def test_base_url_is_read_at_the_call_and_stored_as_written(models, target, case, protocol, monkeypatch):
    asking = target(base_url="${DIGLINE_GATEWAY}" + ("/v1" if protocol in ("chat", "responses") else ""))
    with pytest.raises(CallError, match="`base_url` reads `DIGLINE_GATEWAY`, which is not set"):
        asking.preflight([case])
    monkeypatch.setenv("DIGLINE_GATEWAY", f"{models.url}/model/gateway")
    asking.preflight([case])
    assert not models.requests
    assert asking(case).metadata["config"]["base_url"] == "${DIGLINE_GATEWAY}"
    assert models.requests[0].path.startswith("/model/gateway/")
    assert (asking.facts().named_endpoint, target().facts().named_endpoint) == (True, False)


@one_protocol
def test_the_fingerprint_follows_what_shapes_an_answer(target, prompt):
    def fingerprint(**settings):
        return target(**settings).facts().fingerprint

    shaping = [{}, {"model": "m"}, {"temperature": 0}, {"system": "Be kind."}, {"tools": [{"name": "book"}]}]
    shaping += [{"api": "responses"}, {"extra_body": {"user": "u"}}]
    before = {fingerprint(**each) for each in shaping}
    assert len(before) == len(shaping)
    assert fingerprint(retries=0, api_key="a-long-enough-key", pricing=Pricing()) == fingerprint()
    prompt.write_text("Answer at length: {question}")
    assert fingerprint() not in before


@one_protocol
@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"system": "a", "system_file": __file__}, "system_file", "Keep one"),
        ({"prompt_file": "nowhere.md"}, "prompt_file", "there is no file at"),
        ({"temperature": "0"}, "temperature", "a number of 0 or more"),
        ({"max_tokens": 0}, "max_tokens", "1 or more"),
        ({"stop": "END"}, "stop", "a list"),
        ({"tools": [{"name": "a", "parameter": {}}]}, "tools", "Did you mean `parameters`"),
        ({"tools": [{"description": "Books."}]}, "tools", "without `name`"),
        ({"tool_choice": "required"}, "tool_choice", "Add `tools`"),
        ({"response_schema": {}}, "response_schema", "is empty"),
        ({"extra_body": {"model": "other"}}, "extra_body", "holds `model`"),
        ({"base_url": "${OPENAI_API_KEY}"}, "base_url", "only variables written"),
        ({"client": object(), "base_url": "http://127.0.0.1:1"}, "base_url", "its own endpoint"),
        ({"api": "responses", "seed": 0}, "seed", "has no `seed`"),
        ({"json_mode": True, "response_schema": {"type": "object"}}, "json_mode", "Keep one"),
    ],
)
def test_a_bad_declaration_is_refused_by_key(target, settings, key, words):
    with pytest.raises(Refusal, match=words) as caught:
        target(**settings)
    assert [problem.key for problem in caught.value.problems] == [key]


@one_protocol
def test_an_empty_reply_is_an_answer_only_if_the_model_stopped_by_itself(models, target, case):
    models.script = lambda asked: Says("")
    assert target()(case).output == ""
    models.script = lambda asked: Says("", None)
    with pytest.raises(CallError, match="no finish reason was given"):
        target()(case)


@pytest.mark.parametrize(
    "thinking",
    [
        "<think>Maybe Pier 4? No.</think> ",
        "\n<thinking>Pier 4?\n</thinking>\n<THOUGHT>No.</THOUGHT>\n\n",
        "<reasoning>Pier 4?</reasoning>",
        "Maybe Pier 4? No.\n</think>\n\n",
        "Maybe Pier 4? No.</think>",
    ],
)
def test_leading_thinking_is_no_part_of_the_output(models, target, case, thinking):
    models.script = lambda asked: f"{thinking}From Pier 9."
    response = target()(case)
    assert (response.output, response.metadata["thinking"]) == ("From Pier 9.", thinking)


@one_protocol
@pytest.mark.parametrize(
    "text",
    [
        " Write <think>so</think>.",
        "End it with `</think>`.",
        "<thinker>So</thinker>",
        "Close it with </think> and go on.",
        "It ends with </think>\nThat is all.",
        "So:\n```\n</think>\n```",
        "</think> closes it.",
    ],
)
def test_other_tags_stay(models, target, case, text):
    models.script = lambda asked: text
    assert target()(case).output == text


@one_protocol
def test_a_tag_that_the_prompt_asks_for_is_part_of_the_answer(models, target, case):
    models.script = lambda asked: "<think>Hm.</think><reasoning>It is near.</reasoning> Pier 9."
    asking = target(system="Use <think>, then explain in <reasoning> tags.")
    assert asking(case).output == "<reasoning>It is near.</reasoning> Pier 9."


@one_protocol
@pytest.mark.parametrize("said", [Says("<think>Pier 4?", "length"), Says("<think>Pier 4?</think>\n")])
def test_thinking_alone_is_no_answer(models, target, case, said):
    models.script = lambda asked: said
    with pytest.raises(CallError, match="holds nothing but thinking"):
        target()(case)
