import pytest

SUITE = """
from digline import Equals, Suite, load_cases

suite = Suite("acme", "dev", "desk", [Equals()], load_cases("c.csv", {"expected": "answer"}), samples=1)

def target(case):
    return "yes"
"""


@pytest.fixture
def legacy(project):
    project.write("suite.py", SUITE)
    (project.path / "c.csv").write_bytes("question,answer,note\nOpen?,yes,the café\n".encode("cp1252"))
    return project


def test_the_header_shows_a_sample_of_a_guessed_encoding(legacy):
    ran = legacy.run()
    assert ran.status == 0
    assert "was read as Windows-1252, as in `café`" in ran.text


def test_redaction_withholds_the_sample(legacy):
    text = legacy.run("--digline-redact").text
    assert "was read as Windows-1252." in text
    assert "café" not in text


def test_a_derived_id_is_promoted_and_found_again_by_workers(legacy):
    legacy.promote()
    ran = legacy.xdist()
    assert ran.status == 0
    assert "1 unchanged" in ran.text
