"""Cost grows in step with the work. It is counted in lines run, so the machine's load makes no difference."""

import difflib
import gc
import sys
from collections import Counter
from pathlib import Path

import digline
from digline.gate.stats import critical_value
from digline.store import paths

SOURCE = str(Path(digline.__file__).parent)
GROUPED = "[Case(f'c{{n}}', label='positive', group=f'g{{n}}') for n in range({})]"
CHECKS = 'Contains("ok"), Accuracy("contains", 0.5, 0.01, by_group=True)'


def count_lines(work):
    """Returns how many lines each of digline's functions ran on this thread."""
    lines, earlier = Counter(), sys.gettrace()

    def count(frame, *_):
        lines[frame.f_code.co_qualname] += 1
        return count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(SOURCE) else None)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return lines


def test_four_times_the_failing_rows_and_groups_take_no_function_much_over_four_times_as_long(project):
    def fail_and_accept():
        assert project.run("-vv", "--junitxml=junit.xml", "--digline-report=report.json").red
        assert project.promote().status == 0

    counts = []
    for cases in (5, 20):
        project.suite(CHECKS, GROUPED.format(cases), "concurrency=1", name=f"desk{cases}")
        project.answer()
        project.promote()
        project.answer({f"c{number}": "no" for number in range(cases)})
        critical_value.cache_clear()  # An earlier test may have filled it for one size and not the other.
        counts.append(count_lines(fail_and_accept))
    few, many = counts
    steep = {name: (few[name], lines) for name, lines in many.items() if lines > max(7 * few[name], 300)}
    assert steep == {}


def test_an_edited_prompt_is_diffed_once_however_many_rows_show_it(project, monkeypatch):
    project.write("prompt.md", "Be kind to all who ask.\n")
    project.suite(settings='artifacts=["prompt.md"]')
    project.promote()
    project.write("prompt.md", f"Be brief in {project.path.name}.\n")
    project.answer(a="no", b="no", c="no")
    diffs, diff = [], difflib.unified_diff
    monkeypatch.setattr(difflib, "unified_diff", lambda *two, **how: diffs.append(two) or diff(*two, **how))
    assert len(project.run("--junitxml=junit.xml", "--digline-report=report.md").red) == 3
    assert len(diffs) == 1


def test_the_suites_of_a_folder_share_their_searches_for_baselines(project, monkeypatch):
    for number in range(5):
        project.suite(cases="a", name=f"desk{number}", file=f"suite_{number}.py")
    project.promote()
    searches, search = [], paths.list_baselines
    monkeypatch.setattr(paths, "list_baselines", lambda folder: searches.append(folder) or search(folder))
    assert project.run().status == 0
    assert 0 < len(searches) < 5


def test_a_targets_garbage_is_collected_as_often_as_ever_and_the_collector_is_left_as_it_was(project):
    before = gc.get_threshold()
    check = f"Contains('{before[0]} True')"
    project.write(
        "suite.py",
        f"""
        import gc
        from digline import Case, Contains, Suite
        suite = Suite("t", "e", "n", [{check}], [Case("c")])
        def target(case):
            return f"young: {{gc.get_threshold()[0]}} {{gc.get_freeze_count() > 1000}}"
        """,
    )
    assert project.run().status == 0
    assert (gc.get_threshold(), gc.get_freeze_count()) == (before, 0)
