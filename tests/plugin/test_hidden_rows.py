"""No `conftest.py`, hook or `testpaths` keeps a baseline from a strict session unseen."""

import json

import pytest

STRICT = "--digline-strict"
BASELINE = "evals/deep/.digline/acme/baselines/desk/dev.json"
SUITE = "evals/deep/suite.py"


@pytest.fixture
def promoted(project):
    project.write("test_other.py", "def test_it(): pass")
    project.suite(file=SUITE)
    assert project.promote().status == 0
    return project


def write_conftest(project, text):
    project.write("evals/conftest.py", f"import pytest\n{text}")


@pytest.mark.parametrize(
    "skip", ["pytest.importorskip('no_key')", "pytest.skip('no_key', allow_module_level=True)"]
)
def test_a_baseline_below_a_skipped_folder_is_named_and_under_strict_red(promoted, skip):
    write_conftest(promoted, skip)
    promoted.write("evals/__init__.py", "")
    ran = promoted.run("--digline-report=r.md", "--digline-report=r.html")
    assert ran.status == 0 and "2 skipped" in ran.text
    for text in (ran.text, *((promoted.path / name).read_text() for name in ("r.md", "r.html"))):
        assert "the folder evals was skipped" in text
    for run, arguments in ((promoted.run, ()), (promoted.xdist, ("-n2",))):
        ran = run(STRICT, "--digline-report=r.json", *arguments)
        assert (ran.status, [f"{BASELINE}::baseline", "failed"] in ran.reported) == (1, True)
        assert json.loads((promoted.path / "r.json").read_text())["verdict"] == "failed"


@pytest.mark.parametrize(
    "choice", ["--ignore=evals", "--ignore=evals/deep", f"--ignore={SUITE}", "-mnot digline"]
)
def test_a_skipped_folder_may_be_left_out(promoted, choice):
    write_conftest(promoted, "pytest.importorskip('no_key')")
    assert promoted.run(STRICT, choice).status == 0


MARK = "def pytest_collection_modifyitems(items):\n    for each in items: each.add_marker(pytest.mark.{})"
DROP = "def pytest_collection_modifyitems(items):\n    items[:] = [each for each in items if {}]"
PASS_ALL = """
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call():
    try:
        return (yield)
    except BaseException:
        return []
"""


@pytest.mark.parametrize("mark", ["skip", "xfail", "xfail(run=False)"])
def test_no_mark_hides_a_baseline_with_no_suite(promoted, mark):
    (promoted.path / SUITE).unlink()
    write_conftest(promoted, MARK.format(mark))
    ran = promoted.run(STRICT)
    assert (ran.status, ran.red, promoted.run().status) == (1, ["baseline"], 0)


def test_a_hook_that_skips_a_red_row_leaves_it_failed(promoted):
    promoted.write("evals/deep/answers.json", '{"a": "worse"}')
    write_conftest(promoted, "def pytest_runtest_call(): pytest.skip('no key')")
    ran = promoted.run(STRICT)
    assert (ran.status, ran.red, promoted.run().status) == (1, ["a::contains"], 0)


@pytest.mark.parametrize(
    "hook",
    [
        PASS_ALL,
        "def pytest_runtest_setup(): pytest.exit('no key', returncode=0)",
        "def pytest_sessionfinish(session): session.exitstatus = 0",
    ],
)
def test_a_strict_session_with_a_red_row_fails_whatever_became_of_the_items(promoted, hook):
    promoted.write("evals/deep/answers.json", '{"a": "worse"}')
    write_conftest(promoted, hook)
    ran = promoted.run(STRICT)
    assert (ran.status, "strict mode fails the session" in ran.text) == (1, True)
    assert promoted.run().status == 0


@pytest.mark.parametrize(
    ("kept", "says"),
    [
        ("'suite' not in each.nodeid", "was skipped: a `pytest_collection_modifyitems` hook dropped 4 rows"),
        (
            "'::b::' not in each.nodeid",
            "was partly skipped: a `pytest_collection_modifyitems` hook dropped 1 row,",
        ),
        ("False", "dropped 4 rows"),
    ],
)
def test_dropped_rows_are_counted_and_fail_a_strict_session(promoted, kept, says):
    write_conftest(promoted, DROP.format(kept))
    lenient = promoted.run()
    assert lenient.status in (0, 5) and says in lenient.text
    for ran in (promoted.run(STRICT), promoted.xdist("-n2", STRICT)):
        assert (ran.status, "neither run nor deselected" in ran.text) == (1, True)


def test_rows_that_a_hook_deselects_are_left_out(promoted):
    write_conftest(
        promoted,
        "def pytest_collection_modifyitems(config, "
        "items):\n    config.hook.pytest_deselected(items=[items.pop(0)])",
    )
    ran = promoted.run(STRICT)
    assert (ran.status, ran.asked) == (0, ["b", "c"])


@pytest.mark.parametrize(
    "testpaths", [SUITE, "evals/**/suite*.py", f"evals {SUITE}", f"{SUITE} */*/suite.py"]
)
def test_a_suite_that_testpaths_names_cannot_be_deleted_unseen(promoted, testpaths):
    promoted.write("pytest.ini", f"[pytest]\ntestpaths = {testpaths} test_other.py")
    assert promoted.run(STRICT).status == 0
    (promoted.path / SUITE).unlink()
    ran = promoted.run(STRICT)
    assert (ran.status, ran.reported.count([f"{BASELINE}::baseline", "failed"])) == (1, 1)
    assert promoted.run(STRICT, "test_other.py").status == 0
    assert promoted.run(STRICT, "-o", "testpaths=evals/deep/suite_other.py test_other.py").status == 0
