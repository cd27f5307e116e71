"""Beside other pytest plugins."""

from xml.etree import ElementTree

IDS = [f"c{number:02}" for number in range(24)]


def test_random_order_changes_nothing(project):
    project.suite('Contains("ok"), Regex("k"), Mean("contains", 0.5, 0)', IDS, "concurrency=4")
    project.write("test_other.py", "def test_one(): pass\ndef test_two(): pass")
    plain = project.run("suite.py")
    for seed in (1, 2):
        ran = project.spawn("-p", "randomly", "-p", "no:cacheprovider", f"--randomly-seed={seed}")
        assert [each for each in ran.reported if each[0].startswith("suite.py")] == plain.reported
        assert ran.asked == IDS


def test_timeout_is_not_charged_for_a_whole_wave_and_still_catches_a_hang(project):
    target = "def target(case):\n    time.sleep(600 if look_up(case) == 'HANG' else 0.2)\n    return 'ok'"
    project.suite(cases=IDS, settings="concurrency=2", target=target)
    assert project.spawn("-p", "timeout", "--timeout=2").status == 0
    project.suite(settings="concurrency=2", target=target)
    project.answer(b="HANG")
    ran = project.spawn("-p", "timeout", "--timeout=1")
    assert ran.red == ran.rows("error") == ["b::contains"]
    assert (ran.outcomes["c::contains"], ran.asked) == ("passed", ["a", "b", "c"])


def test_reruns_do_not_roll_the_dice_again(project):
    project.suite(settings="concurrency=2")
    project.answer(a="no", b="RAISE")
    ran = project.run("-p", "rerunfailures", "--reruns=2", "--junitxml=junit.xml")
    assert (ran.red, ran.asked) == (["a::contains", "b::contains"], ["a", "b", "c"])
    assert "0 worse, 0 better, 0 unchanged, 2 new, 1 not judged" in ran.text
    totals = ElementTree.parse(project.path / "junit.xml").find("testsuite").attrib
    assert (totals["failures"], totals["errors"]) == ("1", "1")


def test_asyncio_fixtures_serve_an_async_target_beside_async_tests(project):
    target = """
        @pytest.fixture
        async def word():
            yield "ok"

        async def target(case, word):
            return word
    """
    project.suite(target=target)
    project.write("test_other.py", "async def test_other(): pass")
    ran = project.spawn("-p", "asyncio", "--asyncio-mode=auto")
    assert len(ran.rows("passed")) == 4


def test_a_conftest_observes_each_row_and_the_finished_run(project):
    project.suite("rubric()", "ab")
    project.answer(b="ok 0.1")
    project.write(
        "conftest.py",
        """
        def pytest_digline_row(row):
            print("\\nROW", row["nodeid"], row["outcome"], row["score"])
        def pytest_digline_run_finished(run):
            print("\\nRUN", run["name"], run["verdict"], run["spend"]["judges"]["calls"])
        """,
    )
    for ran in (project.run(), project.xdist("-n2")):
        assert sorted(line for line in ran.text.splitlines() if line.startswith(("ROW", "RUN"))) == [
            "ROW suite.py::@run::baseline skipped None",
            "ROW suite.py::a::llm_rubric passed 0.9",
            "ROW suite.py::b::llm_rubric failed 0.1",
            "RUN desk failed 2",
        ]
