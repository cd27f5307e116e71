"""Suites that overlap with each other. Overlap is proved by who meets whom, never by the clock."""

import signal
import textwrap
import threading
import time

import pytest

from digline.plugin.shared_state import sets_shared_state
from tests.support.project import DEFAULT_GATE, wait_until
from tests.support.server import Reply, Server

# A call waits a little for one of another suite, and then logs whether it has met any.
TARGET = """
import asyncio, sys
FLYING = vars(sys.modules["pytest"]).setdefault("flying", [])
{more}

async def target(case{parameters}):
    me = {me}
    FLYING.append(me)
    try:
        log(f"flying {{len(FLYING)}}")
        met = False
        for _ in range({patience}):
            met = met or len(set(FLYING)) > 1
            await asyncio.sleep(0.01)
            if met:
                log("met")
                break
    finally:
        FLYING.remove(me)
    print("said by", me)
    {then}
    return json.loads((HERE / "answers.json").read_text()).get(f"{{me}} {{case.id}}", "ok")
"""
SESSION = "import pytest\n@pytest.fixture(scope='session')\ndef url():\n    yield 'u'\n"


def write(project, name, *, meets=True, more="", parameters="", then="", me=None, **suite):
    patience = 500 if meets else 5
    target = TARGET.format(
        more=textwrap.dedent(more), parameters=parameters, me=me or repr(name), patience=patience, then=then
    )
    suite = {"cases": "a", "name": name, "file": f"suite_{name}.py", "target": target, **suite}
    project.suite(**suite)
    project.edit(suite["file"], '__import__("tokenize").', "")


def test_suites_with_the_same_fixtures_overlap_and_are_reported_in_order(project):
    project.write("conftest.py", SESSION)
    for name in "xy":
        write(project, name, parameters=", url", then="assert url == 'u'")
    project.answer({"y a": "bad"})
    ran = project.run()
    assert "met" in ran.calls
    rows = [(nodeid, outcome) for nodeid, outcome in ran.reported if "@run" not in nodeid]
    assert rows == [("suite_x.py::a::contains", "passed"), ("suite_y.py::a::contains", "failed")]
    assert "said by y" in ran.text
    assert "said by x" not in ran.text
    assert ran.text.count("It overlapped with other suites") == 1


def test_http_suites_go_through_their_stages_together(project):
    barrier, wrong = threading.Barrier(2), []

    def answer(request):
        barrier.wait(20)
        return {"answer": "bad" if wrong else "ok"}

    with Server(answer) as server:
        project.toml(server.url, "a", DEFAULT_GATE + "\nconcurrency = 2")
        for name in "xy":
            text = (project.path / "suite.toml").read_text()
            project.write(f"suite_{name}.toml", text.replace('"desk"', f'"{name}"'))
        (project.path / "suite.toml").unlink()
        barrier = threading.Barrier(1)
        assert project.promote().status == 0
        barrier = threading.Barrier(2)
        assert project.run().status == 0
        barrier = threading.Barrier(1)
        wrong.append(True)
        ran = project.run()
    failed = [nodeid for nodeid, outcome in ran.reported if outcome == "failed" and "::a::" in nodeid]
    assert failed == ["suite_x.toml::a::contains", "suite_y.toml::a::contains"]


def test_a_number_holds_for_all_the_suites_together(project):
    for name in "xy":
        write(project, name, meets=False, cases="abcd", settings="concurrency=3")
    ran = project.run()
    assert max(int(call.split()[1]) for call in ran.calls if call.startswith("flying")) == 3


def test_the_routes_of_one_server_have_one_limit(project, monkeypatch):
    monkeypatch.setattr("digline.calls.limiters.AUTO_START", 1)
    flying, counts = [], []

    def answer(request):
        flying.append(request)
        counts.append(len(flying))
        time.sleep(0.2)
        flying.pop()
        return {"answer": "ok"}

    with Server(answer) as server:
        for name in "xy":
            project.toml(f"{server.url}/{name}", "a")
            project.edit("suite.toml", '"desk"', f'"{name}"')
            (project.path / "suite.toml").rename(project.path / f"suite_{name}.toml")
        assert (project.run().status, counts) == (0, [1, 1])


def write_routes(project, server, routes, cases, target=""):
    for name, route in routes.items():
        project.toml(f"{server.url}/{route}", cases, target=target)
        project.edit("suite.toml", '"desk"', f'"{name}"')
        (project.path / "suite.toml").rename(project.path / f"suite_{name}.toml")


@pytest.mark.parametrize("is_function", [False, True])
def test_they_start_with_no_more_calls_than_one_would_alone(project, is_function):
    seen = []

    def answer(request):
        time.sleep(0.3)
        seen.append(len(server.requests))
        return {"answer": "ok"}

    with Server(answer) as server:
        if is_function:
            then = f"await asyncio.to_thread(urllib.request.urlopen, {server.url!r}, b'{{}}')"
            for name in "wxyz":
                write(project, name, meets=False, cases="abc", more="import urllib.request", then=then)
        else:
            write_routes(project, server, dict.fromkeys("wxyz", "ask"), "abc")
        assert project.run().status == 0
    assert min(seen) <= 3


def test_after_the_first_answers_a_roomy_server_gets_all_the_rest(project):
    first, rest = threading.Barrier(4), threading.Barrier(20)
    numbers = iter(range(24))

    def answer(request):
        (first if next(numbers) < 4 else rest).wait(20)
        time.sleep(0.3)
        return {"answer": "ok"}

    with Server(answer) as server:
        write_routes(project, server, dict.fromkeys("uvwxyz", "ask"), "abcd")
        assert (project.run().status, len(server.requests)) == (0, 24)


def test_a_route_that_is_down_gives_up_as_alone_and_holds_no_other_back(project, monkeypatch):
    monkeypatch.setattr("digline.calls.policy._FIRST_BACKOFF", 0.002)
    monkeypatch.setattr("digline.calls.policy._MAX_BACKOFF", 0.02)
    with Server(lambda request: Reply(status=503) if "down" in request.path else {"answer": "ok"}) as server:
        write_routes(project, server, {"x": "down", "y": "up", "z": "up"}, [f"c{n}" for n in range(40)])
        ran = project.run()
    assert [outcome for _, outcome in ran.reported].count("passed") == 80
    assert sum("down" in request.path for request in server.requests) < 40 * 4
    assert "settled at" not in ran.text


@pytest.mark.parametrize(
    ("statement", "sets"),
    [
        ("app.MODE = app.FORMAL", True),
        ("old, app.config['mode'] = app.config, 1", True),
        ("os.environ[name] = 'x'", True),
        ("os.environ.update(MODE='x')", True),
        ("with swap.object(app, 'MODE', 1): pass", True),
        ("setattr(app, name, 1)", True),
        ("os.chdir('x')", True),
        ("app.calls += 1", False),
        ("app.peak = max(app.peak, app.now)", False),
        ("app.seen[case.id] = os.environ.get('X')", False),
        ("self.reply = client.patch('/x')", False),
    ],
)
def test_what_counts_as_shared_state(statement, sets):
    source = f"import app, os\nfrom unittest.mock import patch as swap\napp.KEY = 1\ndef f():\n {statement}"
    assert sets_shared_state(source.encode()) == sets


HOOK = "def pytest_runtest_setup(item):\n    pass\n"
MODULE = "import pytest\n@pytest.fixture(scope='module', autouse=True)\ndef fresh():\n    pass\n"
PRICED = {"then": "return Response('ok', cost_usd=0.1)"}
APART = {
    "-x": {"arguments": ["-x"]},
    "a cap in dollars": {"arguments": ["--digline-max-usd=9"], "first": PRICED, "second": PRICED},
    "a test between": {"first": {"more": "def test_it(): pass"}},
    "a module's fixture": {"conftest": MODULE},
    "setup_module": {"second": {"more": "def setup_module(): pass"}},
    "other fixtures": {"conftest": SESSION, "second": {"parameters": ", url"}},
    "a hook": {"conftest": HOOK},
    "a mark": {"second": {"more": "pytestmark = pytest.mark.filterwarnings('ignore')"}},
    "a module's attribute": {"second": {"then": "json.MODE = me"}},
    "another number": {"second": {"settings": "concurrency=2"}},
    "a latency budget": {"second": {"checks": "LatencyBudget(max_ms=60000, tolerance=0.1)"}},
}


@pytest.mark.parametrize("why", APART)
def test_suites_stay_apart(project, why):
    how = APART[why]
    project.write("conftest.py", how.get("conftest", ""))
    write(project, "x", meets=False, **how.get("first", {}))
    write(project, "y", meets=False, **how.get("second", {}))
    ran = project.run(*how.get("arguments", ()))
    assert (ran.status, ran.calls) == (0, ["flying 1"] * 2)


@pytest.mark.parametrize(("cap", "red"), [(8, 0), (3, 1)])
def test_under_a_cap_on_calls_they_overlap_only_if_the_first_loses_nothing(project, cap, red):
    for name in "xy":
        write(project, name, meets=not red, cases="ab", then="log(me)", settings="concurrency=4")
    ran = project.run(f"--digline-max-calls={cap}")
    assert (len(ran.red), "met" in ran.calls, ran.calls.count("x")) == (red, not red, 2)


def test_folders_overlap_with_a_server_fixture_and_the_usual_plugins(project):
    project.write("conftest.py", SESSION.replace("'session'", "'session', autouse=True"))
    for name in "xy":
        project.write(f"{name}/__init__.py", "")
        write(project, name, file=f"{name}/suite.py")
    ran = project.spawn("-p", "pytest_timeout", "--timeout=60", "-p", "pytest_asyncio.plugin", "-p", "anyio")
    assert (ran.status, "met" in ran.calls) == (0, True)


def test_a_skipped_suite_is_not_asked_and_keeps_no_others_apart(project):
    write(project, "x")
    write(project, "y", more="pytestmark = pytest.mark.skip", then="log('asked')")
    write(project, "z")
    ran = project.run()
    assert (ran.status, "met" in ran.calls, "asked" in ran.calls) == (0, True, False)


@pytest.mark.parametrize("is_late", [False, True])
def test_each_folder_has_its_own_helper(project, is_late):
    for name in "xy":
        project.write(f"{name}/helper.py", f"NAME = {name!r}")
        more, late = ("", "import helper; ") if is_late else ("import helper", "")
        then = f"{late}assert helper.NAME == me"
        write(project, name, meets=not is_late, file=f"{name}/suite.py", more=more, then=then)
    ran = project.run()
    assert (ran.status, "met" in ran.calls) == (0, not is_late)


SWITCH = """
    import os, pytest
    @pytest.fixture(scope="session", autouse=True)
    def model(digline_env):
        os.environ["MODEL_OF_TEST"] = digline_env
"""


@pytest.mark.parametrize(
    ("conftest", "meets"), [("", True), (SESSION, True), (SWITCH, False), ("import app", False)]
)
def test_environments_overlap_unless_they_take_turns_with_something(project, conftest, meets):
    project.write("conftest.py", conftest)
    project.write("app.py", "")
    parameters = ", digline_env, url" if conftest == SESSION else ", digline_env"
    settings = "environments=['mini']"
    write(
        project,
        "x",
        meets=meets,
        more="import app",
        parameters=parameters,
        me="digline_env",
        settings=settings,
    )
    project.answer({"mini a": "bad"})
    ran = project.run("--digline-compare=dev,mini")
    assert (ran.red, "met" in ran.calls) == (["a::contains[mini]"], meets)


def test_a_file_is_credited_to_the_suites_that_it_may_have_served(project):
    cached = "@functools.cache\ndef read():\n    return pathlib.Path('kept.txt').read_text()"
    project.write("app.py", f"import functools, pathlib\n{cached}")
    for name in ("x", "y", "kept"):
        project.write(f"{name}.txt", name)
    # Only `y` opens kept.txt, and only after the first answer of `x`.
    then = """(HERE / f"{me}.txt").read_text()
    if case.id == "b":
        await asyncio.sleep(0.2)
        while me == "x" and not app.read.cache_info().currsize:
            await asyncio.sleep(0.01)
        app.read()"""
    for name in "xy":
        write(project, name, meets=False, cases="ab", more="import app", then=then)
    assert project.run().status == 0
    for name, other in ("xy", "yx"):
        [run] = project.path.glob(f".digline/acme/runs/{name}/*/*.jsonl")
        assert [f'"{file}.txt"' in run.read_text() for file in (name, "kept", other)] == [True, True, False]


def test_a_hung_call_costs_the_other_suites_nothing(project):
    write(project, "x")
    write(project, "y", then="await asyncio.sleep(600)")
    ran = project.spawn("-p", "pytest_timeout", "--timeout=3")
    rows = [outcome for nodeid, outcome in ran.reported if "@run" not in nodeid]
    assert rows == ["passed", "error"]


def test_ctrl_c_keeps_the_answers_of_every_suite(project):
    for name in "xy":
        then = "log('waiting')\n    while not (HERE / 'go').exists(): await asyncio.sleep(0.01)"
        write(project, name, then=then, meets=False)
    with project.start() as process:
        wait_until(lambda: project.calls().count("waiting") == 2)
        process.send_signal(signal.SIGINT)
        project.write("go", "")
        process.communicate(timeout=60)
    ran = project.run("--digline-resume")
    assert (process.returncode, ran.status, ran.calls) == (2, 0, [])
