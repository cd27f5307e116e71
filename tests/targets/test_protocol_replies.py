import pytest

from digline.targets.openai_replies import read_chat_completion, read_responses_completion


@pytest.mark.parametrize(("total", "output"), [(126, 91), (47, 12), (0, 12), (None, 12)])
def test_output_tokens_include_thinking_that_only_the_total_shows(total, output):
    counts = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": total}
    usage = read_chat_completion({"choices": [{"message": {"content": "Hi"}}], "usage": counts}).usage
    assert (usage.input_tokens, usage.output_tokens) == (35, output)


def test_commentary_is_the_text_only_when_no_answer_follows():
    def say(text, phase):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    commentary, answer = say("Let me look.", "commentary"), say("Rome", "final_answer")
    assert read_responses_completion({"output": [commentary, answer]}).text == "Rome"
    assert read_responses_completion({"output": [commentary]}).text == "Let me look."
