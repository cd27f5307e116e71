"""Reads a promptfoo configuration.

Each provider with each prompt becomes an environment, and each test one case or, if its variables expand,
several. Nothing is passed over in silence. What could change a test's verdict suspends its case; anything
else that is left out, or is stricter here, is a gap of the whole configuration.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from digline._util.secrets import keep_environment_secrets, scrub
from digline.core.errors import Refusal
from digline.core.wording import make_unique
from digline.importing.assertions import Assertion
from digline.importing.case_files import list_tests
from digline.importing.document import DATA_SUFFIXES, Gap, Node, collect_gap
from digline.importing.model import Configuration, Environment, ImportedCase
from digline.importing.prompts import Prompt, add_affixes, fill_prompts, move_logic, read_prompts
from digline.importing.providers import build_target, read_models
from digline.importing.templates import to_text
from digline.importing.tidying import hide_keys, keep_files, name_cases, share_checks
from digline.importing.variables import expand, read_variables
from digline.load.locations import Location

_OF_MODELS = ("providers", "targets", "prompts", "env")
_OF_TESTS = ("tests", "scenarios", "defaultTest", "extensions", "redteam")
_SECTIONS = (*_OF_MODELS, *_OF_TESTS, "description", "$schema", "assertionTemplates")
_ASSERTING = re.compile(r"assert|default[-_]?test", re.I)
_TITLES = ("description", "name", "id")
_TEST_KEYS = (*_TITLES, "vars", "assert", "options", "threshold", "metadata")
_OPTIONS = ("provider", "rubricPrompt", "transform", "postprocess", "prefix", "suffix")
_SWITCHES = ("disableVarExpansion", "disableDefaultAsserts", "disableConversationVar", "runSerially")

_Layers = list[Node]
"""A test as the defaults, perhaps a scenario's, and its own keys. A later layer wins."""


def read_configuration(path: Path) -> Configuration:
    """Raises `Refusal` if there is nothing to run. Runs none of the configuration's code."""
    path = path.absolute()
    if path.suffix not in DATA_SUFFIXES:
        raise Refusal(f"`{path.name}` is not YAML or JSON. Name a promptfooconfig.yaml.")
    keep_environment_secrets()
    try:
        return _read(Node(None, Location(path), path.parent).open(path))
    except Gap as gap:
        raise Refusal(f"{gap}.") from None


def _read(root: Node) -> Configuration:
    config = Configuration(root)
    suspend_all = []
    for key in root.table:
        if key not in _SECTIONS and _ASSERTING.match(key):
            reason = f"`{key}` is not read at the top level. Put its assertions in `defaultTest.assert`"
            suspend_all.append(root[key].gap(reason))
    config.gaps += root.list_unknown((*_SECTIONS, *filter(_ASSERTING.match, root.table)))
    for name, node in root["env"].members().items():
        config.gaps.append(node.gap(f"`{name}` is not copied. Set it in the environment"))
    if root["extensions"].value:
        suspend_all.append(root["extensions"].gap("`extensions` are code, which may change any test"))
    tests = list(_list_layers(root, suspend_all))

    prompts = read_prompts(root["prompts"], config.gaps)
    for prompt in prompts:
        if prompt.rewrite(scrub):
            suspend_all.append(prompt.node.gap("the prompt holds a key, which is never copied"))
    moved = move_logic(prompts, config.gaps)
    for layers in tests:
        with suppress(Gap):  # Reading the test will list it.
            if _merge_options(layers).keys() & {"prefix", "suffix"}:
                add_affixes(prompts)
                break
    _add_environments(config, prompts)
    name = _make_name(root.folder.resolve().name) or "imported"
    config.settings = {"tenant": "default", "environment": next(iter(config.environments)), "name": name}

    for layers in tests:
        try:
            options = _merge_options(layers)
            combinations = expand(layers, lists_expand=not _is_on(options, "disableVarExpansion"))
        except Gap as gap:
            # It stands for the tests that are missing, so that every run shows them as skipped.
            config.cases.append(ImportedCase(layers[-1], _make_name(str(layers[-1].place)), [gap]))
            continue
        title = next(filter(None, map(layers[-1].table.get, _TITLES)), None)
        for combination in combinations:
            case = ImportedCase(layers[-1], _make_name(to_text(title)), list(suspend_all))
            config.cases.append(case)
            with collect_gap(case.gaps):
                case.vars, case.files = read_variables(combination)
                _add_assertions(config, case, layers, options)
                fill_prompts(prompts, moved, case, options, config.gaps)

    keep_files(config, prompts)
    hide_keys(config.cases)
    name_cases(config.cases)
    share_checks(config)
    return config


def _make_name(text: str) -> str:
    words = re.findall(r"[^\W_]+(?:\.\d+)*", scrub(text).lower())
    return textwrap.shorten(" ".join(words), 48, placeholder="").replace(" ", "-")


def _list_layers(root: Node, gaps: list[Gap]) -> Iterator[_Layers]:
    default = root["defaultTest"].load()
    tests = list_tests(root["tests"])
    if root["redteam"].value:
        tests.append(root["redteam"].unreadable("promptfoo generates the tests of `redteam`"))
    if not tests and not root["scenarios"].value:
        tests = [root["defaultTest"].holding(None)]
    for test in tests:
        yield [default, test]
    for entry in root["scenarios"].entries():
        for scenario in entry.load().entries():
            gaps += scenario.list_unknown(("description", "config", "tests"))
            for shared in list_tests(scenario["config"]) or [scenario.holding(None)]:
                for test in list_tests(scenario["tests"]) or [scenario.holding(None)]:
                    yield [default, shared, test]


def _add_environments(config: Configuration, prompts: list[Prompt]) -> None:
    models = read_models(config)
    for model in models:
        target = build_target(model)
        config.gaps += model.notes
        wanted = [str(entry.value) for entry in model.node["prompts"].entries()]
        before = len(config.environments)
        for number, prompt in enumerate(prompts, 1):
            if wanted and not any(fnmatchcase(*pair) for pair in product(prompt.names, wanted)):
                continue
            words = []
            if len(models) > 1 or len(prompts) == 1:
                words.append(_make_name(model.label or model.name.rpartition("/")[2]))
            if len(prompts) > 1:
                words.append(_make_name(prompt.label or f"prompt {number}"))
            name = make_unique("-".join(words).strip("-") or "dev", config.environments)
            table = {"type": "provider", "provider": model.coordinate, **prompt.as_target_keys(), **target}
            provider = {"id": model.id, "label": model.label}
            config.environments[name] = Environment(table, prompt.script, provider)
        if wanted and len(config.environments) == before:
            config.gaps.append(model.node["prompts"].gap("no prompt has any of these labels"))
    if not config.environments:
        lines = ["nothing was written, since no prompt goes to a model that digline can call."]
        lines += map(str, sorted(set(config.gaps)))
        raise Refusal("\n  ".join(lines) + "\nFor an application of your own, start from `digline init`.")


def _add_assertions(
    config: Configuration, case: ImportedCase, layers: _Layers, options: dict[str, Node]
) -> None:
    assertions: list[Node] = []
    threshold = layers[-1]["threshold"]
    for layer in layers:
        case.gaps += layer.list_unknown(_TEST_KEYS)
        case.gaps += layer["options"].list_unknown((*_OPTIONS, *_SWITCHES))
        if layer is not layers[0] or not _is_on(options, "disableDefaultAsserts"):
            assertions += layer["assert"].entries()
        if layer["threshold"].value is not None:
            threshold = layer["threshold"]
        if metadata := layer["metadata"].table:
            case.fields["metadata"] = case.fields.get("metadata", {}) | metadata
    Assertion(case.node, case, config, options).hold_to(threshold).add_all(assertions)
    if not assertions:
        config.gaps.append(case.node.gap("the test has no assertion, so any answer passes"))


def _merge_options(layers: _Layers) -> dict[str, Node]:
    options: dict[str, Node] = {}
    for layer in layers:
        options |= layer["options"].members()
    return options


def _is_on(options: dict[str, Node], name: str) -> bool:
    return name in options and bool(options[name].value)
