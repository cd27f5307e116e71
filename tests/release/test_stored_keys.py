"""A record's fields are its stored keys, so editing a class must not change a file unnoticed.

If you meant the change, follow the rules in `store/format.py`, then record it with
`python -m tests.release.test_stored_keys`.
"""

import json
from pathlib import Path

import msgspec

from digline.gate.snapshots import SnapshotEntry
from digline.store.format import NEWEST_FORMAT, BaselineFile, RunLine, RunStart

RECORDED = Path(__file__).parent / "recorded" / "stored_keys.txt"
FILES = {"baseline": BaselineFile, "run.start": RunStart, "run": RunLine, "snapshot.*": SnapshotEntry}


def list_keys(path, schema, definitions):
    """Yields what may stand at this path and below it, as (path, fact). Class names play no part."""
    if "default" in schema:
        yield path, f"default {json.dumps(schema['default'])}"
    if "$ref" in schema:
        yield from list_keys(path, definitions[schema["$ref"].rpartition("/")[2]], definitions)
    elif "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from list_keys(path, choice, definitions)
    elif "properties" in schema:
        yield path, f"an object that requires {schema['required']}"
        for key, inner in schema["properties"].items():
            if inner.get("type") == "object" and key not in schema["required"]:
                inner = {"default": {}, **inner}  # An older msgspec leaves out that of a dataclass.
            yield from list_keys(f"{path}.{key}", inner, definitions)
    elif "additionalProperties" in schema:
        yield from list_keys(f"{path}.*", schema["additionalProperties"], definitions)
    elif "items" in schema:
        yield from list_keys(f"{path}[]", schema["items"], definitions)
    else:
        yield path, str(schema.get("enum") or schema.get("type", "anything"))


def describe_files():
    facts = {"format": [str(NEWEST_FORMAT)]}
    for name, record in FILES.items():
        schema = msgspec.json.schema(record)
        for path, fact in list_keys(name, schema, schema["$defs"]):
            facts.setdefault(path, []).append(fact)
    return [f"{path}: {'; '.join(sorted(known))}" for path, known in facts.items()]


def test_the_stored_keys_have_their_recorded_names_order_types_and_defaults():
    assert describe_files() == RECORDED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    RECORDED.write_text("\n".join(describe_files()) + "\n", encoding="utf-8", newline="\n")
