import json
import re
from pathlib import Path

import pytest

from digline.cli import main
from digline.store.baselines import compute_key, read_baseline, write_baseline
from digline.store.format import Malformed, RunLine, RunStart, read_record, to_line, unpack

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
        return {key: reverse_keys(value) for key, value in reversed(data.items())}
    return [reverse_keys(item) for item in data] if isinstance(data, list) else data


def set_format(data, number):
    return re.sub(rb'"format": \d+', b'"format": %d' % number, data, count=1)


def assert_holds(written, stored):
    """Every stored value is written again. 1 and 1.0 are not the same."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(written[key], value)
    elif isinstance(stored, list):
        for pair in zip(written, stored, strict=True):
            assert_holds(*pair)
    else:
        assert repr(written) == repr(stored)


def test_released_baselines_are_written_back_with_every_stored_value():
    paths = list(RELEASED.glob("**/baselines/*/*.json"))
    assert paths
    for path in paths:
        baseline = read_baseline(path.read_bytes())
        data = write_baseline(baseline)
        assert read_baseline(data) == baseline
        stored = json.loads(set_format(path.read_bytes(), 3))
        for entry in stored.get("aggregates", ()):
            del entry["case"], entry["score"]  # Its cases' entries tell these.
        assert_holds(json.loads(data), stored)


def test_released_runs_are_read_whole():
    paths = list(RELEASED.glob("**/*.jsonl"))
    assert paths
    for path in paths:
        first, *lines = map(json.loads, path.read_text().splitlines())
        number = first["start"].pop("format")
        for data, shape in [(first["start"], RunStart), *((line, RunLine) for line in lines)]:
            record = read_record(data, shape, number)
            assert_holds(json.loads(to_line(record)), data)
            assert unpack(to_line(record), shape) == record


@pytest.mark.parametrize("number", [1, 3])
def test_an_unknown_key_is_damage(project, capsys, number):
    project.suite()
    project.promote()
    edit_baseline(project, lambda document: document["cases"]["a"].update(note="x"))
    edit_baseline(project, lambda document: document.update(format=number))
    with pytest.raises(Malformed, match=r"case `a`: .*unknown field `note`"):
        read_baseline(project.baseline().read_bytes())

    def annotate(line):
        if "start" in line:
            line["start"]["format"] = number
        else:
            line["aside"] = 1
        return line

    edit_run(project.runs()[0], annotate)
    assert main(["compare"]) == 64
    assert re.search(r"line 2: .*unknown field `aside`.* run the suite again", capsys.readouterr().err)


def test_unknown_keys_of_a_format_2_baseline_are_passed_over_and_go_when_it_is_rewritten(project):
    project.suite()
    project.promote()
    plain = project.baseline().read_bytes()

    def annotate(document):
        document.update(format=2, team="blue")
        document["rules"]["checks"][0]["title"] = "Says ok"
        for case in document["cases"].values():
            case["rule"]["tags"] = ["smoke"]
            case["entries"][0]["seen"] = {"by": [1]}

    edit_baseline(project, annotate)
    assert project.run("--digline-strict").status == 0
    assert write_baseline(read_baseline(project.baseline().read_bytes())) == plain

    edit_baseline(project, lambda document: document["cases"]["b"]["entries"][0].update(score="high"))
    with pytest.raises(Malformed, match=r"case `b`: .*entries\[0\]\.score"):
        read_baseline(project.baseline().read_bytes())


def test_unknown_keys_of_a_format_2_run_are_passed_over_and_not_carried_into_a_replay(project):
    project.suite()
    project.run()

    def annotate(line):
        ((kind, data),) = line.items()
        if kind == "start":
            data["format"] = 2
        return {kind: {**data, "colour": "red"}, "aside": 1}

    edit_run(project.runs()[0], annotate)
    assert project.run("--digline-replay").status == 0
    replay = project.runs()[1].read_text()
    first, *lines = map(json.loads, replay.splitlines())
    assert first["start"]["format"] == 3
    assert sum("answer" in line for line in lines) == 3
    assert "colour" not in replay


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_baseline_is_left_alone_until_something_moves(project, capsys, number):
    project.suite()
    project.promote()
    older = set_format(project.baseline().read_bytes(), number)
    project.baseline().write_bytes(older)

    assert "Nothing moved" in project.promote().text
    capsys.readouterr()
    assert main(["promote", "--run=latest", f"--replacing={compute_key(older)}", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert (said["changed"], said["baseline_key"]) == (False, compute_key(older))
    assert project.baseline().read_bytes() == older

    project.edit("suite.py", "name='desk'", "name='counter'")
    project.promote()
    assert project.baseline(name="counter").read_bytes() == older

    project.answer(b="no")
    project.promote()
    assert json.loads(project.baseline(name="counter").read_bytes())["format"] == 3


def test_numbers_keep_their_spelling(project):
    project.suite()
    project.promote()
    text = project.baseline().read_text().replace('"score": 1.0', '"score": 1, "measured": [1e-07, 1e+22]')
    assert "1e-07" in text
    assert write_baseline(read_baseline(text.encode())) == text.encode()


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "true"])
def test_a_threshold_must_be_a_finite_number(project, value):
    project.suite()
    project.promote()
    text = project.baseline().read_text().replace('"threshold": 1.0', f'"threshold": {value}')
    with pytest.raises(Malformed, match=r"rules\.checks\[0\]\.threshold"):
        read_baseline(text.encode())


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


def test_fields_that_a_subclass_of_a_public_class_adds_are_not_stored(project):
    project.write(
        "suite.py",
        """
        from dataclasses import dataclass, field

        from digline import Case, JudgeReply, LlmRubric, Message, Response, Suite, Usage

        def with_raw(base):
            body = {"__annotations__": {"raw": object}, "raw": field(default=object(), kw_only=True)}
            return dataclass(frozen=True)(type("WithRaw", (base,), body))

        def judge(prompt):
            return with_raw(JudgeReply)(1.0, "fine", usage=with_raw(Usage)(3, 4))

        def target(case):
            return Response([with_raw(Message)("assistant", "ok")], usage=with_raw(Usage)(1, 2))

        rubric = LlmRubric("Is it polite?", judge, threshold=0.5, tolerance=0.1)
        suite = Suite("acme", "dev", "desk", [rubric], [Case("a")], samples=1)
        """,
    )
    assert project.promote().status == 0
    stored = project.runs()[0].read_text()
    assert stored.count('"input_tokens"') == 2 and '"messages"' in stored
    assert '"raw"' not in stored
