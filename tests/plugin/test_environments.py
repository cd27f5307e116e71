import pytest

from tests.support.server import Server

TARGET = """
    @pytest.fixture(scope="session")
    def app(digline_env):
        return digline_env

    def target(case, digline_env, app):
        assert app == digline_env
        return {"dev": "ok 0.9", "prod": "ok 0.7"}[digline_env]
"""


@pytest.fixture
def project(project):
    project.suite("rubric()", "ab", 'environments=["prod"]', TARGET)
    project.promote()
    return project


def test_an_environment_borrows_the_declared_baseline_until_it_has_its_own(project, monkeypatch):
    ran = project.run("--digline-env=prod")
    assert ran.red == ["a::llm_rubric", "b::llm_rubric"]
    assert "`prod` has no baseline, so it is compared with `dev`'s" in ran.text
    assert set(project.run("--digline-env=prod", "--digline-strict").outcomes.values()) == {"error"}
    before = project.baseline().read_bytes()
    assert project.run(*ran.suggested).status == 0
    monkeypatch.setenv("DIGLINE_ENV", "prod")
    assert project.run("--digline-strict").status == 0
    assert project.baseline().read_bytes() == before


def test_an_environments_first_promotion_must_be_whole(project):
    ran = project.promote("--digline-env=prod", "suite.py::a")
    assert (ran.rows("error"), ran.calls) == (["a::llm_rubric"], [])
    assert not project.baseline("prod").exists()


def test_an_environments_first_baseline_is_made_from_a_run_against_a_borrowed_one(project):
    project.suite(settings='environments=["prod"], samples=5, false_alarms="1/20"')
    project.promote()
    project.answer(a="worse")
    seen = project.run("--digline-env=prod")
    ran = project.run(*seen.suggested)
    assert (seen.red, ran.status, ran.calls) == (["a::contains"], 0, [])
    assert project.run("--digline-env=prod", "--digline-strict").rows("xfail") == ["a::contains"]


def test_a_suite_that_does_not_declare_the_environment_is_skipped(project):
    project.suite(file="other/suite.py", cases="z")
    ran = project.run("--digline-env=prod", "-rs")
    assert (ran.outcomes["z::contains"], "z" in ran.calls) == ("skipped", False)
    assert "does not declare the environment `prod`" in ran.text


@pytest.mark.parametrize("arguments", [(), ("-n1",)])
def test_an_environment_that_no_suite_declares_is_a_usage_error(project, arguments):
    ran = project.xdist("--digline-env=prd", *arguments)
    assert ran.status == pytest.ExitCode.USAGE_ERROR
    assert "they declare `dev`, `prod`" in ran.text
    assert "[env.prd]" in ran.text


def test_a_toml_environment_replaces_target_keys(project):
    (project.path / "suite.py").unlink()
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(f"{server.url}/dev", "a", more=f'[env.prod.target]\nurl = "{server.url}/prod"')
        project.run("--digline-env=prod")
    assert [request.path for request in server.requests if request.method == "POST"] == ["/prod"]
