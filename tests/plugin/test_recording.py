"""Beside pytest-recording: each case has a cassette of its own, and gets its own answers from it."""

import pytest

from tests.support.server import Server

RECORDING = ("-p", "recording")
RECORD = (*RECORDING, "--record-mode=once")
CHECKS = 'Contains("ok"), Regex("k"), Mean("contains", 0.9, 0)'
RED = ["@run::mean", "b::contains", "b::regex"]

POST = """
import urllib.request

def post(**body):
    with urllib.request.urlopen({url!r}, json.dumps(body).encode()) as reply:
        return json.load(reply)["answer"]
"""
MARK = "pytestmark = pytest.mark.vcr\n"
TARGETS = {
    "function": "def target(case): return post(id=case.id)",
    "async": "async def target(case): return post(id=case.id)",
}


@pytest.fixture
def server():
    """Gives case `b` a bad answer."""
    with Server(lambda request: {"answer": "no" if request.json["id"] == "b" else "ok"}) as server:
        yield server


def write_suite(project, server, checks=CHECKS, target=TARGETS["function"], **more):
    project.suite(checks, target=POST.format(url=server.url) + MARK + target, **more)


def list_cassettes(project):
    return sorted(path.name for path in project.path.glob("cassettes/suite/*"))


@pytest.mark.parametrize("settings", ["", "concurrency=4"])
@pytest.mark.parametrize("target", TARGETS)
def test_each_case_is_recorded_and_replayed_on_its_own(project, server, target, settings):
    write_suite(project, server, target=TARGETS[target], settings=settings)
    assert project.spawn(*RECORD).red == RED
    assert [name.split("-")[0] for name in list_cassettes(project)] == ["a", "b", "c"]
    assert project.spawn(*RECORDING).rows("failed") == RED
    assert len(server.requests) == 3


def test_a_case_finds_its_cassette_whichever_item_runs_it(project, server):
    write_suite(project, server)
    project.spawn(*RECORD)
    assert project.spawn(*RECORDING, "suite.py::b::regex").outcomes == {"b::regex": "failed"}
    assert project.spawn(*RECORDING, "suite.py::@run::mean").outcomes == {"@run::mean": "failed"}
    by_case = project.spawn(*RECORDING, "--digline-items=case")
    assert (by_case.rows("passed"), by_case.rows("failed")) == (["a", "c"], ["@run::mean", "b"])
    assert project.xdist(*RECORDING, "-n2").rows("failed") == RED
    assert len(server.requests) == 3


def test_an_http_target_marked_by_a_conftest_is_replayed_with_its_server_gone(project):
    project.write("conftest.py", "def pytest_itemcollected(item): item.add_marker('vcr')")
    mean = '[[assertions]]\ntype = "mean"\nover = "contains"\nthreshold = 0.9\ntolerance = 0'
    with Server(lambda request: {"answer": "no" if request.json["id"] == "b" else "ok"}) as server:
        project.toml(server.url, more=mean)
        assert project.spawn(*RECORD, "suite.toml::@run::mean").outcomes == {"@run::mean": "failed"}
    assert len(list_cassettes(project)) == 3
    ran = project.spawn(*RECORDING)
    assert ran.red == ran.rows("failed") == ["@run::mean", "b::contains"]


def test_ids_and_environments_that_a_file_name_would_confuse_have_their_own_cassettes(project, server):
    ids = ["x/y", "x-y", "x?y", "X-Y", "é", "ü", "../b", "b", "n" * 300, "n" * 301]
    write_suite(project, server, 'Contains("ok")', cases=ids, settings='environments=["live"]')
    assert project.spawn(*RECORD).red == ["b::contains"]
    assert project.spawn(*RECORD, "--digline-env=live").red == ["b::contains"]
    assert len({name.lower() for name in list_cassettes(project)}) == len(server.requests) == 2 * len(ids)


def test_samples_and_judges_at_one_url_each_get_their_own_reply(project, server):
    answers = iter(["ok", "no", "ok"])
    server.handler = lambda request: {"answer": request.json.get("score") or next(answers)}
    target = """
def grade(name, score):
    return rubric(name=name, judge=lambda prompt: JudgeReply(post(score=score, prompt=prompt), "so it is"))
"""
    checks = 'Contains("ok", threshold=0.6), grade("kind", 0.9), grade("true", 0.1)'
    settings = 'samples=3, min_agreement="2/3", concurrency=4'
    write_suite(project, server, checks, target + TARGETS["function"], cases="a", settings=settings)
    assert project.spawn(*RECORD).red == ["a::true"]
    recorded = len(server.requests)
    assert project.spawn(*RECORDING, "suite.py::a::true").outcomes == {"a::true": "failed"}
    project.spawn(*RECORDING, "--digline-promote")
    assert project.entries()["a::contains"][1] == pytest.approx(2 / 3, abs=1e-3)
    assert len(server.requests) == recorded


def test_a_changed_request_is_an_error_unless_the_project_says_how_to_match(project, server):
    own_test = "\ndef test_own(): assert post(id='a', q=1) == 'ok'"
    write_suite(
        project, server, 'Contains("ok")', "def target(case): return post(id='a', q=1)" + own_test, cases="a"
    )
    project.spawn(*RECORD)
    project.edit("suite.py", "q=1", "q=2")
    ran = project.spawn(*RECORDING)
    assert (ran.rows("error"), ran.rows("passed")) == (["a::contains"], ["test_own"])
    project.write(
        "conftest.py",
        "import pytest\n@pytest.fixture(scope='session')\ndef vcr_config(): return {'match_on': ['uri']}",
    )
    assert project.spawn(*RECORDING).status == 0


@pytest.mark.parametrize(
    ("mark", "flags", "set_ups"),
    [
        ("filterwarnings('default')", [], 1),
        ("filterwarnings('default')", ["-o", "usefixtures=block_network"], 3),
        ("block_network", [], 3),
        ("usefixtures('monkeypatch')", [], 3),
        ("block_network", ["--digline-concurrency=4"], 1),
        ("vcr", ["--digline-concurrency=4", "--disable-recording"], 1),
    ],
)
def test_an_installed_fixture_runs_for_each_case_once_the_project_asks_for_it(project, mark, flags, set_ups):
    project.suite(target=f"pytestmark = pytest.mark.{mark}\nasync def target(case): return 'ok'")
    ran = project.spawn(*RECORDING, "--setup-show", *flags)
    assert (ran.status, ran.text.count("SETUP    F block_network")) == (0, set_ups)
