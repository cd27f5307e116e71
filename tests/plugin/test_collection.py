import pytest

HOSTILE_IDS = [
    "a::b",
    "x[1]",
    "two\nlines",
    "\x1b[31mred",
    "città 今日",
    "50%",
    "end:",
    "it's | ok",
    "\ud800",
]


def test_rows_are_collected_in_declared_order_without_a_call_or_a_file(project):
    cases = '[Case("z", label="positive", group="g"), Case("a", label="negative", group="g")]'
    checks = (
        'Contains("ok"), Contains("0"), Regex("k", name="agrees"), Precision("agrees", 0.5, 0, by_group=True)'
    )
    project.suite(checks, cases, file="evals/suite.py")
    ran = project.run("--collect-only", "-q")
    rows = [f"{case}::{check}" for case in "za" for check in ("contains", "contains-2", "agrees")]
    rows += ["@run::precision", "@run::precision[group=g]", "@run::baseline"]
    assert ran.text.splitlines()[:9] == [f"evals/suite.py::{row}" for row in rows]
    assert ran.calls == []
    assert not list(project.path.rglob(".digline"))


@pytest.mark.parametrize("items", ["check", "case"])
def test_every_id_that_collection_prints_runs_alone(project, items):
    cases = f"[Case(each, label='positive', group='a]::[b') for each in {HOSTILE_IDS!r}]"
    project.suite('Contains("ok", name="has[ok]::"), Recall("has[ok]::", 0.5, 0, by_group=True)', cases)
    collected = project.run("--collect-only", "-q", f"--digline-items={items}").text
    ids = [line for line in collected.splitlines() if line.startswith("suite.py::")]
    assert len(ids) == len(HOSTILE_IDS) + 3
    assert "\x1b" not in collected
    for nodeid in ids:
        ran = project.run(nodeid, f"--digline-items={items}")
        assert (ran.status, ran.reported[0][0]) == (0, nodeid)


def test_hostile_ids_and_a_non_ascii_name_survive_a_promotion(project):
    project.suite(cases=HOSTILE_IDS, tenant="società", name="今日")
    assert project.promote().status == 0
    project.answer(dict.fromkeys(HOSTILE_IDS, "no"))
    ran = project.run("--digline-strict")
    assert "9 worse" in ran.text
    assert "\x1b" not in ran.text
    assert project.run(*ran.suggested).status == 0


def test_a_project_with_no_suite_sees_nothing_of_the_plugin(project):
    project.write("suite_foo.py", "raise SystemExit('imported')")
    project.write("suite.toml", "[suite]\nbrowser = 'firefox'\n[runner]\nworkers = 2")
    project.write(
        "test_plain.py",
        """
        import sys
        def test_nothing_heavy_is_imported():
            assert "digline.plugin" in sys.modules and "digline.core" not in sys.modules
            assert "msgspec" not in sys.modules
        """,
    )
    project.write("old/.digline/acme/runs/.gitignore", "*")
    project.write("gpu/conftest.py", "import pytest; pytest.importorskip('no_such_sdk')")
    for arguments in [(), ("-p", "xdist", "-n1"), ("-o", "testpaths=**/test_*.py")]:
        ran = project.spawn("--digline-env=nowhere", *arguments)
        assert (ran.status, list(ran.outcomes.values())) == (0, ["passed"])
        assert "digline" not in ran.text.replace(str(project.path), "")
    assert not (project.path / ".digline").exists()


def test_a_plain_run_loads_nothing_of_the_features_that_it_does_not_use(project):
    project.write(
        "suite.py",
        """
        from digline import Case, Contains, Suite
        suite = Suite("acme", "dev", "desk", [Contains("ok")], [Case("a")], samples=1)
        def target(case):
            return "ok"
        """,
    )
    project.promote()
    project.write("conftest.py", "import sys\ndef pytest_unconfigure(): print('loaded:', *sys.modules)")
    ran = project.spawn()
    loaded = set(ran.text.partition("loaded:")[2].split())
    ours = ["engine.tracing", "gate.noise", "history", "audit", "changed", "report.markdown"]
    unused = {"jinja2", "jsonschema", "urllib3", *(f"digline.{each}" for each in ours)}
    assert (ran.status, "digline.gate.gate" in loaded, unused & loaded) == (0, True, set())


def test_other_names_are_collected_when_named_or_listed(project):
    project.suite(file="desk_eval.py")
    assert project.run().status == pytest.ExitCode.NO_TESTS_COLLECTED
    assert project.run("desk_eval.py", "desk_eval.py", "--doctest-modules").asked == ["a", "b", "c"]
    assert project.run("-o", "digline_files=*_eval.py").asked == ["a", "b", "c"]


def test_a_broken_suite_is_a_collection_error_without_a_traceback(project):
    project.toml("http://127.0.0.1:1", more="treshold = 1")
    ran = project.run()
    assert ran.status == pytest.ExitCode.INTERRUPTED
    assert "Did you mean `threshold`?" in ran.text
    assert "src/digline" not in ran.text


def test_a_file_that_a_baseline_names_cannot_quietly_stop_being_a_suite(project):
    project.suite()
    project.promote()
    project.write("suite.py", "")
    ran = project.run()
    assert ran.status == pytest.ExitCode.INTERRUPTED
    assert "no longer looks like a digline suite" in ran.text


def test_two_files_may_not_share_a_baseline(project):
    project.suite(file="suite_a.py")
    project.suite(file="suite_b.py")
    assert "would share one baseline" in project.run().text


def test_each_folder_keeps_its_own_sibling_modules(project):
    for folder in ("one", "two"):
        project.write(f"{folder}/app.py", f"NAME = {folder!r}")
        target = "def target(case):\n    import app\n    return app.NAME"
        project.suite(f"Contains({folder!r})", target=target, file=f"{folder}/suite.py")
    ran = project.run()
    assert [outcome for _, outcome in ran.reported].count("passed") == 6


def test_ordinary_tests_in_a_suite_file_still_run(project):
    project.suite(target="target = look_up\ndef test_helper():\n    assert False")
    assert project.run().red == ["test_helper"]


def test_each_item_points_at_its_checks_line(project):
    project.toml("http://127.0.0.1:1", cases="a", more='\n[[assertions]]\ntype = "is_json"')
    items, _ = project.pytester.inline_genitems()
    lines = (project.path / "suite.toml").read_text().splitlines()
    assert [item.location[0] for item in items] == ["suite.toml"] * 3
    assert [lines[item.location[1]] for item in items] == ["[[assertions]]", "[[assertions]]", "[suite]"]
    assert items[0].location[1] < items[1].location[1]
    module, case = items[0].listchain()[-3:-1]
    assert isinstance(module, pytest.Module) and isinstance(case, pytest.Class)


def test_teamcity_sees_file_case_and_check(project):
    project.suite()
    project.answer(b="no")
    ran = project.spawn("-p", "teamcity.pytest_plugin", "--teamcity", "suite.py::b::contains", "suite.py::c")
    assert "##teamcity[testFailed" in ran.text
    started = [
        line.split("name='")[1].split("'")[0] for line in ran.text.splitlines() if "[testStarted" in line
    ]
    assert started == ["suite.b.contains", "suite.c.contains"]


def test_a_suite_that_never_names_digline_is_still_collected(project):
    project.write(
        "common.py", "from digline import *\nmade = Suite('t', 'e', 'n', [Contains('ok')], [Case('a')])"
    )
    project.write("suite_made.py", "from common import made as suite\ndef target(case):\n    return 'no'")
    assert project.run().red == ["a::contains"]


@pytest.mark.parametrize(
    ("items", "nodeid"), [("check", "suite.py::v1.2::contains"), ("case", "suite.py::v1.2")]
)
def test_verbose_output_keeps_the_dots_of_an_id(project, items, nodeid):
    project.suite(cases=["v1.2"])
    assert f"{nodeid} PASSED" in project.run("-v", f"--digline-items={items}").text
