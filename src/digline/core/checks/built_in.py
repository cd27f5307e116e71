"""What all of digline's own checks share: whatever they are given, they answer with a verdict."""

from collections.abc import Mapping
from typing import Any, ClassVar

from digline.core.base import AssertionBase
from digline.core.errors import explain
from digline.core.fields import conform
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict


class CannotJudge(Exception):
    """The question cannot be answered from these inputs. The message is the error's reason."""


class BuiltInCheck(AssertionBase):
    __slots__ = ()

    TYPE: ClassVar[str]
    """The `type` in TOML. Identities hold it in place of the class's name."""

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
        raise NotImplementedError

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The parameters as the check's identity holds them."""
        return parameters


def expected_of(inputs: EvaluatorInputs) -> Any:
    if inputs.expected is None:
        raise CannotJudge("the case has no `expected` to compare the output with. Give it one.")
    return inputs.expected


def metadata_of(inputs: EvaluatorInputs, side: str) -> Mapping[str, Any]:
    """The metadata of the "case" or of the "response"."""
    found = inputs.metadata.get(side)
    return found if isinstance(found, Mapping) else {}
