from hypothesis import given, settings
from hypothesis import strategies as st

from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.spec import CalibrationRange, CaseSpec, CheckSpec, GateConfig
from digline.store.baselines import compute_key, read_baseline, write_baseline

# Lone surrogates too; but two halves in a row are one character to JSON.
TEXT = st.text(max_size=8) | st.sampled_from(["\ud800", "a\r\n\u2028", '"file": "x"', "<<<<<<< x"])
SCORE = st.floats(0, 1)
SCORES = st.lists(SCORE, max_size=3).map(tuple)
CHECKS = st.lists(
    st.builds(CheckSpec, TEXT, TEXT, SCORE, SCORE, TEXT, cap=st.none() | SCORE),
    max_size=2,
    unique_by=lambda check: check.key,
).map(tuple)
CASE = st.builds(
    CaseSpec,
    TEXT,
    suspended=st.none() | TEXT,
    calibration=st.none() | st.builds(CalibrationRange, TEXT, SCORE, SCORE),
    checks=CHECKS,
)
ENTRY = st.builds(BaselineEntry, TEXT, TEXT, TEXT, st.sampled_from(["pass", "fail"]), SCORE, SCORES, SCORES)
ENTRIES = st.lists(ENTRY, min_size=1, max_size=2).map(lambda found: {each.key: each for each in found})


@st.composite
def baselines(draw):
    cases = draw(st.dictionaries(TEXT, CASE, max_size=3))
    table = st.dictionaries(TEXT, TEXT, max_size=2)
    config = GateConfig(draw(CHECKS), artifacts=draw(table), target_config=draw(table), cases=cases)
    entries = {case: draw(ENTRIES) for case in cases if draw(st.booleans())}
    return Baseline(draw(TEXT), config, entries, draw(ENTRIES), {case: draw(TEXT) for case in entries})


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(baselines())
def test_a_baseline_survives_a_round_trip_and_a_windows_checkout(baseline):
    data = write_baseline(baseline)
    assert read_baseline(data) == baseline
    assert write_baseline(read_baseline(data)) == data
    checked_out = data.decode().replace("\n", "\r\n").encode()
    assert (read_baseline(checked_out), compute_key(checked_out)) == (baseline, compute_key(data))
