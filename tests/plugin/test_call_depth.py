"""How many of our frames a reader of a traceback, or of the source, passes on the way to the target."""

import pytest

TARGET = """
    import traceback

    import digline

    def target(case):
        ours = str(Path(digline.__file__).parent)
        stack = [frame for frame in traceback.extract_stack() if frame.filename.startswith(ours)]
        log(" > ".join(frame.name for frame in stack))
        return "ok"
"""


@pytest.mark.parametrize(
    ("cases", "settings", "calls"),
    [
        ("a", "", 1),
        ("a", 'samples=3, min_agreement="2/3"', 3),
        ("a", 'samples=3, min_agreement="2/3", false_alarms="1/20"', 3),
        ('[Case("a", turns=["Hello", "When?"])]', "", 2),
    ],
)
def test_a_plain_target_is_called_at_most_twelve_of_our_frames_down(project, cases, settings, calls):
    project.suite(cases=cases, settings=settings, target=TARGET)
    ran = project.promote()
    assert (ran.status, len(ran.calls)) == (0, calls)
    for stack in ran.calls:
        frames = stack.split(" > ")
        assert frames[0] == "setup"  # The whole way from pytest's call of the item is on this thread.
        assert len(frames) <= 12, stack
