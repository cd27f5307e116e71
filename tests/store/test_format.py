import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from digline.cli import main
from digline.store import format as stored
from digline.store.baseline_text import read_baseline, write_baseline
from digline.store.codec import COUNT, TEXT, Items, Key, Malformed, Record, Table

RELEASED = Path(__file__).parents[1] / "release" / "data"


def edit_baseline(project, change):
    document = json.loads(project.baseline().read_bytes())
    project.baseline().write_text(json.dumps(change(document) or document))


def edit_run(path, change):
    path.write_text(
        "".join(json.dumps(change(json.loads(line))) + "\n" for line in path.read_text().splitlines())
    )


def reverse_keys(data):
    if isinstance(data, dict):
        return {key: reverse_keys(each) for key, each in reversed(data.items())}
    return [reverse_keys(each) for each in data] if isinstance(data, list) else data


def test_every_field_of_a_stored_class_has_a_key():
    def records(codec):
        if isinstance(codec, Record):
            yield codec
        for inner in [key.codec for key in codec.keys.values()] if isinstance(codec, Record) else []:
            yield from records(inner)
        if isinstance(codec, Items | Table):
            yield from records(codec.item)

    found = [
        each
        for top in (stored.BASELINE, stored.SNAPSHOT, *stored.RUN_LINES.values())
        for each in records(top)
    ]
    assert max(each.newest_format for each in found) <= stored.NEWEST_FORMAT
    classes = [each for each in found if hasattr(each.build, "__struct_fields__")]
    assert len({each.build for each in classes}) > 15
    for record in classes:
        unstored = {"stored_as", "costs", "latencies", "kept_answer", "seconds"}
        assert set(record.attributes) == set(record.build.__struct_fields__) - unstored


def test_released_files_are_written_back_byte_for_byte():
    baselines, runs = list(RELEASED.glob("**/baselines/*/*.json")), list(RELEASED.glob("**/*.jsonl"))
    assert baselines and runs
    for path in baselines:
        assert write_baseline(read_baseline(path.read_bytes())) == path.read_bytes()
    for line in (line for path in runs for line in path.read_text().splitlines()):
        ((kind, data),) = json.loads(line).items()
        number, record = data.pop("format", 1), stored.RUN_LINES[kind]
        written, needed = stored.write_record(record, record.read(data))
        assert written == data and needed <= number


def test_a_value_is_written_in_the_lowest_format_that_holds_it():
    inner = Record(SimpleNamespace, Key("old", TEXT), Key("new", COUNT, 0, attribute="renamed", since=3))
    outer = Record(SimpleNamespace, Key("cases", Table(Items(inner))))
    for value, expected in [(0, ({"old": "x"}, 1)), (7, ({"old": "x", "new": 7}, 3))]:
        held = SimpleNamespace(cases={"a": (SimpleNamespace(old="x", renamed=value),)})
        data, number = stored.write_record(outer, held)
        assert (data["cases"]["a"][0], number) == expected
        assert outer.read(data) == held


def test_format_1_refuses_an_unknown_key(project):
    project.suite()
    project.promote()
    edit_baseline(project, lambda document: document["cases"]["a"].update(note="x"))
    with pytest.raises(Malformed, match="case `a`: unknown key 'note'"):
        read_baseline(project.baseline().read_bytes())


def test_a_promotion_keeps_unknown_keys_except_those_of_an_entry_that_it_replaces(project):
    project.suite()
    project.promote()

    def annotate(document):
        document.update(format=2, team="blue")
        document["rules"]["checks"][0]["title"] = "Says ok"
        for case in document["cases"].values():
            case["rule"]["tags"] = ["smoke"]
            case["entries"][0]["seen"] = {"by": [1]}

    edit_baseline(project, annotate)
    assert project.run("--digline-strict").status == 0
    project.answer(b="no")
    project.promote()
    document = json.loads(project.baseline().read_bytes())
    assert (document["format"], document["team"], document["rules"]["checks"][0]["title"]) == (
        2,
        "blue",
        "Says ok",
    )
    assert [case["rule"]["tags"] for case in document["cases"].values()] == [["smoke"]] * 3
    assert [case["entries"][0].get("seen") for case in document["cases"].values()] == [
        {"by": [1]},
        None,
        {"by": [1]},
    ]


def test_a_replay_carries_unknown_keys_into_its_own_run_and_raises_its_format(project):
    project.suite()
    project.run()

    def annotate(line):
        ((kind, data),) = line.items()
        return {kind: {**data, "colour": "red", **({"format": 2} if kind == "start" else {})}, "aside": 1}

    edit_run(project.runs()[0], annotate)
    assert project.run("--digline-replay").status == 0
    first, *lines = map(json.loads, project.runs()[1].read_text().splitlines())
    assert first["start"]["format"] == 2
    assert [line["answer"]["colour"] for line in lines if "answer" in line] == ["red"] * 3
    assert "end" in lines[-1]


def test_a_run_from_a_newer_digline_only_says_to_upgrade(project, capsys):
    project.suite()
    project.run()
    edit_run(project.runs()[0], lambda line: {"start": {"format": 99}} if "start" in line else line)
    assert (main(["compare"]), main(["list"])) == (64, 0)
    printed = capsys.readouterr()
    for text in (
        printed.out,
        printed.err,
        project.run("--digline-replay").text,
        project.run("--digline-resume").text,
    ):
        assert "upgrade digline" in text.lower() and "delete" not in text.lower()


def test_nothing_depends_on_the_order_of_keys(project):
    project.suite(cases=[f"case-{number}" for number in range(30)])
    project.promote()
    project.run("--digline-replay")
    for path in project.runs():
        edit_run(path, reverse_keys)
    edit_baseline(project, reverse_keys)
    paid_for = project.runs()[0]
    project.run("--digline-replay", "--digline-keep-runs=1")
    assert paid_for.exists()
    project.edit("suite.py", "name='desk'", "name='counter'")
    assert "lies under an older tenant, name or environment" in project.run().text


def test_a_damaged_baseline_still_belongs_to_its_renamed_suite(project):
    project.suite()
    project.promote()
    project.baseline().write_text(project.baseline().read_text().replace('    "b"', '<<<<<<< ours\n    "b"'))
    project.edit("suite.py", "name='desk'", "name='counter'")
    assert "git conflict markers" in project.run().text
