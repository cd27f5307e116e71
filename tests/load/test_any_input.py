"""Whatever the files hold, loading gives a suite or a refusal that can be printed."""

import datetime
import json

import pytest
import tomli
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from digline.core.errors import Refusal
from digline.core.fields import parameters
from digline.load.detect import looks_like_suite
from digline.load.forms import CHECK_TYPES
from digline.load.loader import load_suite
from digline.providers.anthropic import AnthropicTarget
from digline.run import Case, Suite
from digline.targets import HttpTarget
from tests.support.suite_files import CASES, CHECK, HTTP, PROVIDER, SETTINGS

quick = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

CLASSES = [Suite, Case, HttpTarget, AnthropicTarget, *CHECK_TYPES.values()]
KEYS = st.sampled_from(sorted({key for cls in CLASSES for key in parameters(cls)} | {"type", "provider", ""}))
WORDS = st.sampled_from(
    [*CHECK_TYPES, "http", "provider", "openai/m", "2/3", "1/0", "case.", "..", "\0", "x" * 300]
)
LEAVES = WORDS | st.text(max_size=5) | st.booleans() | st.integers(-1, 3) | st.floats() | st.just(10**400)


def values(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
        max_leaves=4,
    )


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",\n".join(map(as_toml, value)) + "]"
    return str(value) if isinstance(value, float | datetime.date) else json.dumps(value, ensure_ascii=False)


def assert_suite_or_refusal(path):
    try:
        assert load_suite(path).suite.cases
    except Refusal as refusal:
        assert str(refusal).startswith(("suite.toml", "cases."))
        assert str(refusal).replace("\n", "").isprintable()


@quick
@given(st.sampled_from([HTTP, PROVIDER]), st.data(), values(LEAVES | st.dates()))
def test_any_value_anywhere_in_a_suite(project, target, data, value):
    project.toml()
    document = tomli.loads(SETTINGS + target + CHECK + "[env.live.target]")
    token = data.draw(st.sampled_from(list(CHECK_TYPES)))
    document["assertions"].append({"type": token})
    target_keys = [*document["target"], *parameters(HttpTarget if target == HTTP else AnthropicTarget)]
    spots = [
        (document, [*document]),
        (document["suite"], [*parameters(Suite)]),
        (document["target"], target_keys),
        (document["env"]["live"]["target"], target_keys),
        (document["assertions"][1], [*parameters(CHECK_TYPES[token])]),
    ]
    table, keys = spots[data.draw(st.integers(0, len(spots) - 1))]
    table[data.draw(st.sampled_from(keys))] = value
    text = "".join(f"{key} = {as_toml(each)}\n" for key, each in document.items())
    assert_suite_or_refusal(project.write("suite.toml", text.encode()))


@quick
@given(st.dictionaries(st.sampled_from([*parameters(Case)]), values(LEAVES | st.none()), max_size=3))
def test_any_value_anywhere_in_a_case(project, fields):
    assert_suite_or_refusal(project.toml(cases=[{**CASES[0], **fields}]))


CLEAN = {
    "suite.toml": SETTINGS + HTTP + CHECK,
    "cases.json": json.dumps(CASES, indent=1),
    "cases.jsonl": "\n".join(map(json.dumps, CASES)),
    "cases.yaml": "- id: a\n  vars: &v {question: 'When?'}\n- vars:\n    <<: *v\n  context: [x, \"y\"]\n",
    "cases.csv": 'id,question,context,vars,canary,\na,"When, then?","[""x""]",{},false,\nb,?,,,,\n',
}
DAMAGE = st.binary(max_size=3) | st.text("\"'[]{},:;=.#\\\n\r\t 0é", max_size=3).map(str.encode)


@pytest.mark.parametrize("name", CLEAN)
@quick
@given(edits=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 6), DAMAGE), min_size=1, max_size=3))
def test_any_damage_to_a_file(project, name, edits):
    path = project.toml() if name == "suite.toml" else project.toml(cases_file=name)
    content = CLEAN[name].encode()
    for position, length, inserted in edits:
        start = position % (len(content) + 1)
        content = content[:start] + inserted + content[start + length :]
    project.write(name, content)
    assert looks_like_suite(path) in (True, False)
    assert_suite_or_refusal(path)
