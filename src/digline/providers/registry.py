"""Finds the provider that a `provider/model` coordinate names.

The built-in providers are modules of this package, and the rows of `vendors.py`. Any other comes from an
installed package that has a `digline` entry point and implements the `digline_provider` hook. Such a package
takes the place of a row of the same name, so that a new row never changes what a suite calls.
"""

import importlib
import re
import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import pluggy

from digline.core.calls import explain
from digline.core.errors import Refusal
from digline.core.fields import constrain, validate_fields
from digline.core.wording import describe, join_names, suggest_near_miss
from digline.run.usage import Pricing

ENTRY_POINT_GROUP = "digline"
_BUILT_IN = ("anthropic", "bedrock", "openai")
_FROM_TARGET = Pricing()

hookimpl = pluggy.HookimplMarker("digline")
_hookspec = pluggy.HookspecMarker("digline")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[^\s/]+", value))


@dataclass(frozen=True, slots=True)
class Provider:
    """A provider's name, the classes of its target and two judges, and its prices."""

    name: Annotated[str, constrain("a name without slashes or spaces", _is_name)]
    target: type
    judge: type
    claim_judge: type
    pricing: Pricing = field(default_factory=lambda: _FROM_TARGET)
    """Left out, it is the target's `PRICING`."""
    _: KW_ONLY
    embedder: type | None = None

    def __post_init__(self) -> None:
        if self.pricing is _FROM_TARGET:
            object.__setattr__(self, "pricing", getattr(self.target, "PRICING", _FROM_TARGET))
        validate_fields(self)


class _Hooks:
    @_hookspec
    def digline_provider(self) -> Provider | None:
        """Returns the provider that this plugin adds."""


class _InstalledProviders(NamedTuple):
    providers: dict[str, list[Provider]]
    load_errors: list[str]
    """Collected, not raised: one broken package must not stop suites that use another."""


def split_coordinate(text: str, example: str = "anthropic/claude-haiku-4-5") -> tuple[str, str]:
    """Splits `provider/model` at the first slash, since a model's identifier may have more."""
    if isinstance(text, str):
        name, _, model = text.partition("/")
        if name and model and name == name.strip() and model == model.strip():
            return name, model
    raise Refusal(f'a model is named as "provider/model", such as "{example}", not {describe(text)}.')


def list_provider_names() -> list[str]:
    return sorted({*_BUILT_IN, *_find_installed().providers})


def find_provider(name: str) -> Provider:
    """Returns the provider of this name. A module of this package wins, and loads no entry point."""
    if name in _BUILT_IN:
        provider: Provider = importlib.import_module(f"digline.providers.{name}").PROVIDER
        return provider
    installed = _find_installed()
    matches = installed.providers.get(name, [])
    if len(matches) > 1:
        modules = join_names(match.target.__module__ for match in matches)
        raise Refusal(f"several packages add a provider named `{name}` ({modules}). Uninstall all but one.")
    if not matches:
        advice = suggest_near_miss(name, list_provider_names()) or (
            f"Choose from {join_names(list_provider_names(), most=60)}, or install the package that adds it. "
            "A server that speaks OpenAI's protocol is `openai` with a `base_url`."
        )
        raise Refusal(" ".join([f"no provider is named `{name}`.", advice, *installed.load_errors]))
    return matches[0]


def make_embedder(coordinate: str) -> Any:
    """Returns the embedder that `provider/model` names, with its default settings."""
    name, model = split_coordinate(coordinate, example="openai/text-embedding-3-small")
    if (embedder := find_provider(name).embedder) is None:
        raise Refusal(
            f'the provider `{name}` has no embedder. Use "openai/MODEL", which also reaches any compatible '
            "server, or in a suite.py a function from texts to vectors."
        )
    return embedder(model=model)


def _find_installed() -> _InstalledProviders:
    return _load_entry_points(tuple(sys.path))


@lru_cache(maxsize=1)
def _load_entry_points(path: tuple[str, ...]) -> _InstalledProviders:
    """Loads the plugins and the vendors. `path` is only the cache key: a new `sys.path` searches again."""
    from importlib.metadata import entry_points

    installed = _InstalledProviders({}, [])
    vendors = dict(importlib.import_module("digline.providers.vendors").PROVIDERS)
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            for provider in _call_hook(entry_point.load()):
                installed.providers.setdefault(provider.name, []).append(provider)
        except Exception as error:
            message = f"The plugin `{entry_point.value}` could not be loaded: {explain(error)}"
            installed.load_errors.append(message)
            vendors.pop(entry_point.name, None)  # Its suites must not go to another service in silence.
    for name, provider in vendors.items():
        installed.providers.setdefault(name, [provider])
    return installed


def _call_hook(plugin: object) -> Iterator[Provider]:
    """Yields the providers that one plugin's `digline_provider` returns."""
    manager = pluggy.PluginManager("digline")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin)
    manager.check_pending()
    results: list[object] = manager.hook.digline_provider()
    if not results:
        raise Refusal("it has no `digline_provider` function marked `@hookimpl` that returns a `Provider`.")
    for result in results:
        if not isinstance(result, Provider):
            raise Refusal(f"its `digline_provider` returned {describe(result)}, not a `Provider`.")
        yield result
