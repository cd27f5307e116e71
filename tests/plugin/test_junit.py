from xml.etree import ElementTree

import pytest

# What the xunit2 schema lets a test case hold.
ALLOWED_IN_A_CASE = {"skipped", "error", "failure", "system-out", "system-err"}


@pytest.fixture
def junit(project):
    project.suite("rubric()", "a")
    project.promote()
    project.answer(a="ok 0.7")

    def run(*arguments):
        project.xdist("--junitxml=junit.xml", *arguments)
        return ElementTree.parse(project.path / "junit.xml").find("testsuite")

    return run


def properties(element):
    return {each.get("name"): each.get("value") for each in element.findall("properties/property")}


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_xunit2_has_the_figures_on_the_suite_where_its_schema_allows_them(junit, workers):
    suite = junit(workers)
    row = "suite.py::a::llm_rubric"
    assert properties(suite) == {
        f"{row}::score": "0.7",
        f"{row}::baseline_score": "0.9",
        f"{row}::threshold": "0.5",
    }
    assert {child.tag for case in suite.iter("testcase") for child in case} <= ALLOWED_IN_A_CASE
    assert suite.find("testcase/failure").get("message") == "fell by 0.20, more than the tolerance of 0.05"


def test_xunit1_has_them_on_each_row(junit):
    row = junit("-o", "junit_family=xunit1").find("testcase")
    assert properties(row) == {"score": "0.7", "baseline_score": "0.9", "threshold": "0.5"}
