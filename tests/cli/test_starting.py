import json
import tomllib

import jsonschema
import pytest


@pytest.mark.parametrize("form", [(), ("--toml",)])
def test_init_writes_a_suite_that_passes_at_once_and_overwrites_nothing(project, digline, form):
    said = digline("init", *form)
    assert '-m "not digline"' in said.out
    assert len(project.run().rows("passed")) == 5
    written = {path: path.read_bytes() for path in (project.path / "evals").iterdir() if path.is_file()}
    assert digline("init").status == digline("init", "--toml").status == 64
    assert {
        path: path.read_bytes() for path in (project.path / "evals").iterdir() if path.is_file()
    } == written


def test_the_printed_schemas_accept_what_init_writes_and_catch_a_typo(project, digline):
    digline("init", "--toml")
    suite = tomllib.loads((project.path / "evals/suite.toml").read_text())
    jsonschema.validate(suite, digline("schema").json)
    jsonschema.validate(
        json.loads((project.path / "evals/cases.json").read_text()), digline("schema", "cases").json
    )
    suite["assertions"][0]["treshold"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(suite, digline("schema").json)
