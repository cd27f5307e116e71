import pytest

from tests.support.server import Server

PER_CASE = """
    @pytest.fixture(scope="module")
    def app():
        log("app up")
        yield
        log("app down")

    @pytest.fixture
    def db(app):
        log("db up")
        yield []
        log("db down")

    {define} target(case, db, tmp_path, scale=2):
        db.append(case.id)
        assert db == [case.id] and tmp_path.is_dir()
        return look_up(case)
"""
TRACE = ["app up", "db up", "a", "db down", "db up", "b", "db down", "app down"]
TWO = '[Case("a", label="positive"), Case("b", label="positive")]'
COUNTED = 'Contains("ok"), Contains("0", name="zero"), Recall("contains", 1, 0)'


@pytest.mark.parametrize("define", ["def", "async def"])
@pytest.mark.parametrize("selection", ["suite.py", "suite.py::@run::recall"])
def test_a_target_runs_once_per_case_inside_its_fixtures(project, define, selection):
    project.suite(COUNTED, TWO, "concurrency=8", PER_CASE.format(define=define))
    ran = project.run(selection)
    assert (ran.status, ran.calls) == (0, TRACE)


def test_an_autouse_fixture_starts_the_application_of_a_toml_suite(project):
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml("${DIGLINE_URL}")
        project.write(
            "conftest.py",
            f"""
            import pytest
            @pytest.fixture(autouse=True)
            def app(monkeypatch):
                monkeypatch.setenv("DIGLINE_URL", {server.url!r})
            """,
        )
        ran = project.run()
    assert len(ran.rows("passed")) == 3
    assert "3 calls planned, 1 in flight" in ran.text


def test_setup_plan_shows_the_fixtures(project):
    project.suite(COUNTED, TWO, target=PER_CASE.format(define="def"))
    ran = project.run("--setup-plan")
    assert (ran.text.count("SETUP    F db"), ran.calls) == (2, [])


@pytest.mark.parametrize(
    ("body", "outcome"), [("raise OSError('no db')", "error"), ("pytest.skip('no db')", "skipped")]
)
def test_a_fixture_that_fails_or_skips_does_so_for_every_row_that_needs_it(project, body, outcome):
    project.suite(COUNTED, TWO, target=f"@pytest.fixture\ndef db():\n    {body}\ndef target(case, db): ...")
    ran = project.promote("-rs")
    assert {name: each for name, each in ran.outcomes.items() if each != outcome} == {
        "@run::baseline": "passed"
    }
    assert "no db" in ran.text
    assert not project.baseline().exists()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("def target(case, nowhere): ...", "the target takes `nowhere`, and no such fixture"),
        ("@pytest.fixture(params=[1, 2])\ndef n(): ...\ndef target(case, n): ...", "`n` has `params`"),
        (
            "@pytest.fixture(params=[1])\ndef n(): ...\n@pytest.fixture\ndef m(n): ...\n"
            "def target(case, m): ...",
            "`n` has `params`",
        ),
        ("@pytest.fixture(params=[1], autouse=True)\ndef n(): ...\ndef target(case, n): ...", "`n` has"),
        ("@pytest.fixture(params=[], autouse=True)\ndef n(): ...\ntarget = look_up", "empty `params`"),
    ],
)
def test_a_fixture_that_cannot_serve_is_refused_at_collection(project, target, message):
    project.suite(target=target)
    ran = project.run()
    assert ran.status == pytest.ExitCode.INTERRUPTED
    assert message in ran.text


@pytest.mark.parametrize("selection", ["suite.py", "suite.py::@run::recall"])
def test_an_autouse_fixture_with_params_uses_its_first(project, selection):
    target = """
        @pytest.fixture(scope="module", autouse=True, params=[pytest.param(("eu", 1), id="x"), ("us", 2)])
        def region(request):
            log(request.param[0])

        target = look_up
    """
    project.suite(COUNTED, TWO, target=target)
    ran = project.run(selection)
    assert (ran.status, ran.calls) == (0, ["eu", "a", "b"])
    assert "@run::recall" in ran.outcomes and not any("[" in name for name in ran.outcomes)
    assert "The fixture `region` has `params`, and only the first is used." in ran.text


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    ("define", "line", "message"),
    [
        ("def", "raise KeyError('k')", "the target raised KeyError: 'k'"),
        ("def", "__import__('sys').exit(3)", "the target raised SystemExit: 3"),
        ("async def", "__import__('sys').exit(3)", "the target raised SystemExit: 3"),
        ("def", "time.sleep(60)", "did not finish within 0.5 s"),
        ("async def", "await __import__('asyncio').sleep(60)", "did not finish within 0.5 s"),
    ],
)
def test_a_target_that_misbehaves_costs_only_its_own_case(project, concurrency, define, line, message):
    target = f"{define} target(case):\n    if case.id == 'b':\n        {line}\n    return 'ok'"
    project.suite(target=target, settings=f"timeout=0.5, concurrency={concurrency}")
    ran = project.run()
    assert (ran.rows("error"), ran.rows("passed")) == (["b::contains"], ["a::contains", "c::contains"])
    assert message in ran.text
    assert "await" in line or line in ran.text
    assert "digline/run/" not in ran.text


def test_an_async_target_runs_after_a_test_closed_the_event_loop(project):
    project.write("test_first.py", "import asyncio\ndef test_it():\n    asyncio.run(asyncio.sleep(0))")
    project.suite(target="async def target(case):\n    await __import__('asyncio').sleep(0)\n    return 'ok'")
    assert len(project.run("test_first.py", "suite.py").rows("passed")) == 4


def test_a_target_that_reports_no_latency_is_timed(project):
    project.suite(
        "LatencyBudget(5, 0.1)", "a", target="def target(case):\n    time.sleep(0.02)\n    return 'ok'"
    )
    ran = project.run()
    assert ran.rows("failed") == ["a::latency_budget"]
    assert "1 call in flight" in ran.text


def test_a_failed_preflight_stops_every_call_and_is_stated_once(project):
    target = """
        class Target:
            def __call__(self, case):
                return look_up(case)
            def preflight(self, cases):
                raise CallError("the index is empty. Run make-index first.")
        target = Target()
    """
    project.suite(target=target)
    ran = project.run()
    assert (len(ran.rows("error")), ran.calls, ran.text.count("Run make-index")) == (3, [], 1)
