"""Finds the provider that a `provider/model` coordinate names."""

import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated

import pluggy

from digline.core.errors import Refusal, explain
from digline.core.fields import conform, only
from digline.core.wording import described, listed, near_miss
from digline.targets.pricing import Pricing

ENTRY_POINT_GROUP = "digline"
_BUILT_IN = ("anthropic", "bedrock", "openai")
_FROM_TARGET = Pricing()

hookimpl = pluggy.HookimplMarker("digline")
_hookspec = pluggy.HookspecMarker("digline")

_Name = Annotated[
    str,
    only("a name without slashes or spaces", lambda v: isinstance(v, str) and re.fullmatch(r"[^\s/]+", v)),
]


@dataclass(frozen=True, slots=True)
class Provider:
    name: _Name
    target: type
    judge: type
    claim_judge: type
    pricing: Pricing = field(default_factory=lambda: _FROM_TARGET)
    """Left out, it is the target's `PRICING`."""

    def __post_init__(self) -> None:
        if self.pricing is _FROM_TARGET:
            object.__setattr__(self, "pricing", getattr(self.target, "PRICING", _FROM_TARGET))
        conform(self)


class _Hooks:
    @_hookspec
    def digline_provider(self) -> Provider | None:
        """The provider that this plugin adds."""


@dataclass(frozen=True, slots=True)
class _Installed:
    providers: dict[str, list[Provider]]
    faults: list[str]
    """One package that is broken must not stop suites that use another."""


def split_coordinate(text: str) -> tuple[str, str]:
    """At the first slash only: a model's identifier may have slashes of its own."""
    name, _, model = text.partition("/") if isinstance(text, str) else ("", "", "")
    if not name or not model or name != name.strip() or model != model.strip():
        raise Refusal(
            'a model is named as "provider/model", such as "anthropic/claude-haiku-4-5", '
            f"not {described(text)}."
        )
    return name, model


def provider_names() -> list[str]:
    return sorted({*_BUILT_IN, *_installed().providers})


def provider_named(name: str) -> Provider:
    """The built-in names always mean the built-in providers, and need no search of the environment."""
    if name in _BUILT_IN:
        provider: Provider = importlib.import_module(f"digline.providers.{name}").PROVIDER
        return provider
    installed = _installed()
    match installed.providers.get(name, []):
        case [provider]:
            return provider
        case []:
            raise Refusal(" ".join([f"no provider is named `{name}`.", _way_out(name), *installed.faults]))
        case several:
            modules = listed(each.target.__module__ for each in several)
            raise Refusal(
                f"several packages add a provider named `{name}` ({modules}). Uninstall all but one."
            )


def _way_out(name: str) -> str:
    if close := near_miss(name, provider_names()):
        return f"Did you mean `{close}`?"
    return (
        f"Choose from {listed(provider_names())}, or install the package that adds it. "
        "A server that speaks OpenAI's protocol is `openai` with a `base_url`."
    )


def _installed() -> _Installed:
    return _search(tuple(sys.path))


@lru_cache(maxsize=1)
def _search(path: tuple[str, ...]) -> _Installed:
    from importlib.metadata import entry_points

    installed = _Installed({}, [])
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            for provider in _offered_by(entry.load()):
                installed.providers.setdefault(provider.name, []).append(provider)
        except Exception as error:
            installed.faults.append(f"The plugin `{entry.value}` could not be loaded: {explain(error)}")
    return installed


def _offered_by(plugin: object) -> Iterator[Provider]:
    manager = pluggy.PluginManager("digline")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin)
    manager.check_pending()
    offers: Iterable[object] = manager.hook.digline_provider()
    if not offers:
        raise Refusal("it has no `digline_provider` function marked `@hookimpl` that returns a `Provider`.")
    for offer in offers:
        if not isinstance(offer, Provider):
            raise Refusal(f"its `digline_provider` returned {described(offer)}, not a `Provider`.")
        yield offer
