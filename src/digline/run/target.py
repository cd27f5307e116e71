"""The interface between the engine and a target, beyond calling it."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from digline.run.case import Case

Target = Callable[..., Any]
Scalar = str | bool | int | float | None

CONFIG_KEYS = (
    "provider", "model", "max_tokens", "temperature", "top_p", "top_k", "seed",
    "region", "base_url", "response_format", "json_mode",
)  # fmt: skip
INLINE_PROMPT = "target.prompt"
INLINE_SYSTEM = "target.system"
"""The names under which a target's `prompt` and `system` are artifacts."""


@dataclass(frozen=True, slots=True)
class TargetFacts:
    """Plain data about a target. It is stored, so `${DIGLINE_…}` stays unexpanded and keys stay out."""

    config: Mapping[str, Scalar] = field(default_factory=dict)
    """Shown beside failures when it differs from the baseline's."""
    fingerprint: str = ""
    """A digest of all else that shapes an answer. A stored answer is reused only under the same one."""
    declared_price: Mapping[str, float] | None = None
    expect_config: Mapping[str, Scalar] | None = None
    named_endpoint: bool = False
    """Redaction then withholds the base URL and the declared rates."""
    reports_cost: bool | None = None
    """None when only its answers can tell."""
    settings: str | None = None
    """`fingerprint` without the text of prompt files, if it has any."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """The prompts that are in no file of their own, by name. They are artifacts, as prompt files are."""


class BuiltInTarget(ABC):
    """A thread-safe target that times itself and can describe itself. It takes no fixtures."""

    @abstractmethod
    def __call__(self, case: Case) -> Any: ...

    @abstractmethod
    def facts(self) -> TargetFacts: ...

    @property
    @abstractmethod
    def variables(self) -> frozenset[str]:
        """The names in `case.vars` that it reads, as far as it can tell."""

    @abstractmethod
    def case_problems(self, cases: Sequence[Case]) -> Iterable[str]:
        """Says why some cases cannot be asked.

        It runs at load, so it makes no call and reads no environment variable.
        """

    def file_problems(self, case: Case) -> Iterable[str]:
        """Says why it could not send those of a case's files that are not text."""
        return ()

    @abstractmethod
    def render_input(self, case: Case) -> str:
        """Returns the `input` that it would report for a case with no turns. Makes no call."""

    @property
    def is_self_contained(self) -> bool:
        """True when no application stands between its own settings and the model."""
        return False

    @property
    def server(self) -> str | None:
        """Its host, if other targets there take from the same capacity."""
        return None

    @property
    def keeps_own_deadline(self) -> bool:
        """True when the suite's `timeout` does not apply to it."""
        return False


def facts_of(target: Target) -> TargetFacts:
    if isinstance(target, BuiltInTarget):
        return target.facts()
    config = getattr(target, "config", None)
    if isinstance(config, Mapping):
        return TargetFacts(config=scalars(config))
    return TargetFacts()


def select_read(target: Target | None, case: Case) -> Mapping[str, Any]:
    """Returns those of a case's variables that a built-in target is known to read."""
    read = target.variables if isinstance(target, BuiltInTarget) else ()
    return {name: value for name, value in case.vars.items() if name in read}


def scalars(table: Mapping[Any, Any]) -> dict[str, Scalar]:
    return {str(key): value for key, value in table.items() if isinstance(value, str | int | float)}


def is_async(target: Target) -> bool:
    """Tells whether it is an `async` function or generator, also behind a partial or a `__call__`."""
    while isinstance(target, partial):
        target = target.func
    for function in (target, type(target).__call__):
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            return True
    return False


def fixture_names(target: Target) -> tuple[str, ...]:
    """Returns the parameters after the case that have no default, as pytest reads a test's."""
    names = []
    for parameter in list(inspect.signature(target).parameters.values())[1:]:
        takes_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if takes_keyword and parameter.default is parameter.empty:
            names.append(parameter.name)
    return tuple(names)
