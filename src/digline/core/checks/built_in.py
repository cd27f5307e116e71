"""The base class of digline's own checks, which turns any exception into an error verdict."""

from collections.abc import Mapping
from typing import Any, ClassVar

from digline.core.base import AssertionBase
from digline.core.errors import explain
from digline.core.fields import conform
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict


class CannotJudge(Exception):
    """Raised by a check that cannot score these inputs. The message becomes the error verdict's reason."""


class BuiltInCheck(AssertionBase):
    """Base of the built-in checks. A subclass is a frozen dataclass that sets `TYPE` and has a `_judge`."""

    __slots__ = ()

    TYPE: ClassVar[str]
    """The check's `type` in TOML. It is hashed into the identity, so it must never change."""

    def __post_init__(self) -> None:
        conform(self)

    def __call__(self, inputs: EvaluatorInputs) -> Verdict:
        try:
            return self._accept(inputs.output) or self._judge(inputs)
        except CannotJudge as gap:
            return self._error(str(gap))
        except RecursionError:
            return self._error("the data is nested too deeply to be checked")
        except Exception as error:
            return self._error(f"the check raised {explain(error)}")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        """Scores an output of a kind that the check accepts, or raises `CannotJudge`."""
        raise NotImplementedError

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Returns what to hash into the check's identity. By default, all of the given parameters."""
        return parameters


def expected_of(inputs: EvaluatorInputs) -> Any:
    """Returns the case's `expected`, or raises `CannotJudge` if it has none."""
    if inputs.expected is None:
        raise CannotJudge("the case has no `expected` to compare the output with. Give it one.")
    return inputs.expected


def metadata_of(inputs: EvaluatorInputs, side: str) -> Mapping[str, Any]:
    """Returns the metadata of the "case" or of the "response", which is empty if there is none."""
    found = inputs.metadata.get(side)
    return found if isinstance(found, Mapping) else {}
