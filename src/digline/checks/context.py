"""What a running check may call: a judge, an awaitable, or jobs side by side."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from digline._util.awaiting import await_value
from digline._util.secrets import scrub
from digline.core.base import AssertionBase, CannotJudge
from digline.core.calls import SpendLimitReached, explain
from digline.core.errors import Refusal
from digline.core.judges import JudgePrompt, Role
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict

T = TypeVar("T")


class CheckContext:
    """How a running check asks a judge, awaits a value, or runs jobs side by side.

    This default does each in the plainest way, for a check that is called directly. During a run, the engine
    puts a subclass in `CHECK_CONTEXT`, which adds the spend limits, the timeout and the reuse of stored
    replies.
    """

    __slots__ = ()

    def ask_judge(
        self, judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], T], role: Role = "judge"
    ) -> T:
        """Returns the judge's reply, as `read` converts it. Raises whatever either raised."""
        return read(await_value(judge(prompt)))

    @property
    def parses_json(self) -> bool:
        """Whether the suite has `parse`."""
        return False

    def run_inner(self, check: AssertionBase, inputs: EvaluatorInputs) -> Verdict:
        """Returns the verdict of a check inside another, which is run as it would be by itself."""
        try:
            verdict = await_value(check(inputs))
        except Exception as error:
            return check._error(f"the check raised {explain(error)}")
        if not isinstance(verdict, Verdict):
            return check._error(f"the check must return a `Verdict`, not `{type(verdict).__name__}`")
        return verdict

    def wait_for(self, value: Any) -> Any:
        """Returns the value, awaited first if it is awaitable."""
        return await_value(value)

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Returns the results of independent jobs, in their order."""
        return [job() for job in jobs]

    def mask(self, text: str) -> str:
        """Returns the text without what no judge or report may show."""
        return scrub(text)

    def note_exception(self, error: Exception) -> None:
        """Called when the user's code raises an exception that a check turns into an error verdict."""


_DIRECT = CheckContext()
CHECK_CONTEXT: ContextVar[CheckContext] = ContextVar("digline_check_context", default=_DIRECT)


def ask_judge(
    judge: Callable[[JudgePrompt], T | Awaitable[T]] | None,
    prompt: JudgePrompt,
    convert: Callable[[T], T] = lambda reply: reply,
) -> T:
    """Returns the converted reply. Raises `CannotJudge` if the call fails or the reply is of no use."""
    if judge is None:
        raise CannotJudge("the check has no judge. Outside a suite, give it one with `judge=...`.")
    wanted: type[T] = prompt.reply_format.reply_type

    def read(reply: object) -> T:
        if not isinstance(reply, wanted):
            raise CannotJudge(f"the judge must return a `{wanted.__name__}`, not `{type(reply).__name__}`")
        try:
            accepted = prompt.reply_format.accept(reply)
        except Refusal as refusal:
            raise CannotJudge(f"the judge's reply is no verdict: {refusal}") from None
        return convert(accepted)

    return ask(judge, prompt, read, "judge")


def ask(judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], T], role: Role) -> T:
    """Calls a judge or an embedder through the running check's context. Raises only `CannotJudge`."""
    try:
        return CHECK_CONTEXT.get().ask_judge(judge, prompt, read, role)
    except CannotJudge:
        raise
    except SpendLimitReached as limit:
        raise CannotJudge(str(limit)) from None
    except Exception as error:
        cause = explain(error)
        if not cause.startswith(f"the {role}"):
            cause = f"the {role} failed: {cause}"
        raise CannotJudge(cause) from error
