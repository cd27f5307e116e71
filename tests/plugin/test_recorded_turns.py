"""A recorded conversation is given as it was, and only its last message is asked."""

import jsonschema
import pytest

from digline.core import Message, Refusal
from digline.load.editor_schema import build_cases_schema
from digline.run import Case
from tests.support.server import Server

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Who runs the pier?"},
    {"role": "assistant", "content": "Write to pier@example.com.", "tool_calls": None, "id": "m3"},
    {"role": "user", "content": [{"type": "text", "text": "Thanks."}, {"type": "text", "text": "Dogs?"}]},
]
SENT = [
    *CHAT[:2],
    {"role": "assistant", "content": CHAT[2]["content"]},
    {"role": "user", "content": "Thanks.\nDogs?"},
]
CASES = f"[Case('a', turns={CHAT!r})]"
USER = {"role": "user", "content": "Hi"}


def test_messages_and_mappings_are_read_alike():
    messages = tuple(Message(**each) for each in SENT)
    assert Case("a", turns=CHAT).turns == Case("a", turns=messages).turns == messages
    jsonschema.validate([{"id": "a", "turns": CHAT, "tags": ["x"]}], build_cases_schema())


@pytest.mark.parametrize(
    ("turns", "said"),
    [
        (CHAT[:3], "whose last has the role `assistant`"),
        (["Hi", USER], "item 1 is .* among messages"),
        ([{"role": "human", "content": "Hi"}], 'the text "human" as its `role`'),
        ([{"role": "user"}], "lacks `content`"),
        ([{"role": "user", "content": None}], "as its `content`"),
        ([{"role": "user", "content": " "}], "the last is empty"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "only text can be sent"),
        ([{"role": "assistant", "content": "", "tool_calls": [{}]}, USER], "item 1 is a tool's call"),
        ([USER, {"role": "tool", "content": "4"}, USER], "item 2 is a tool's call or result"),
        (["Hi", ""], "a list holding"),
        (USER, "takes a list"),
    ],
)
def test_what_cannot_be_sent_is_refused(turns, said):
    with pytest.raises(Refusal, match=said):
        Case("a", turns=turns)


def test_a_sample_is_one_call_and_only_its_answer_is_checked(project):
    target = """
        def target(case):
            log(json.dumps([case.turn, len(case.earlier)]))
            return "ok 0.9"

        def strict_judge(prompt):
            assert "assistant's side" not in prompt and "Who runs the pier?" in prompt
            return JudgeReply(1, "fine")
    """
    project.suite("PiiAbsent(), rubric(judge=strict_judge)", CASES, "samples=2, min_agreement=1", target)
    ran = project.promote()
    assert (ran.status, ran.calls) == (0, ['["Thanks.\\nDogs?", 3]'] * 2)
    assert "2 calls and 2 judge calls planned" in ran.text
    replayed = project.run("--digline-replay", "--digline-strict")
    assert (replayed.status, replayed.calls) == (0, [])
    project.edit("suite.py", "Be brief.", "Be kind.")
    assert project.run("--digline-strict").status == 1


@pytest.mark.parametrize("answer", ["Ask dogs@example.com", "RAISE"])
def test_a_failure_shows_the_recording(project, answer):
    project.suite("PiiAbsent()", CASES)
    project.answer(a=answer)
    ran = project.run()
    assert ran.red == ["a::pii_absent"]
    assert "user: Who runs the pier?" in ran.text
    assert "@example.com" not in ran.text


def test_the_answer_may_be_structured(project):
    project.suite("Equals()", f"[Case('a', expected={{'pets': True}}, turns={CHAT!r})]")
    project.answer(a={"output": {"pets": False}})
    for flags in ((), ("--digline-replay",)):
        ran = project.run(*flags)
        assert ran.rows("failed") == ["a::equals"]
        assert 'assistant: {"pets": false}' in ran.text


def test_an_endpoint_gets_the_whole_recording(project):
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(server.url, [{"id": "a", "turns": CHAT}])
        project.edit("suite.toml", '"case.id"', '"case.turn"')
        assert "would send only the last recorded message" in project.run().text
        project.edit("suite.toml", '"case.turn"', '"case.history"')
        assert project.run().status == 0
    assert [each.json for each in server.requests] == [{"id": SENT}]
