"""Shorthand for running one check on one output."""

from digline.core import EvaluatorInputs, JudgeReply
from digline.run.response import read_activity


def judged(check, output="an answer", *, case=None, response=None, **inputs):
    metadata = {"case": case or {}, "response": response or {}}
    return check(EvaluatorInputs(output, metadata=metadata, **inputs))


class ScriptedJudge:
    """Gives its replies in turn and keeps the prompts. A number is a score; an exception is raised."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.prompts = []

    def __call__(self, prompt):
        reply = self.replies[len(self.prompts) % len(self.replies)]
        self.prompts.append(prompt)
        if isinstance(reply, BaseException):
            raise reply
        return JudgeReply(reply, f"worth {reply}") if isinstance(reply, float) else reply


def reported(response):
    """The response's metadata as checks see it."""
    return {**response.metadata, **read_activity(response).as_metadata()}
