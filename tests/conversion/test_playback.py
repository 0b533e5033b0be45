from dataclasses import replace

import numpy as np
import pytest

from tinykiln.conversion.playback import recordings_of
from tinykiln.conversion.quantize import feed
from tinykiln.conversion.quantize.calibrate import without_rare_peaks
from tinykiln.conversion.quantize.ranges import choose, with_narrower_state
from tinykiln.conversion.samples import Dataset
from tinykiln.model.graph import FLOAT, Graph, Node, Tensor

X, STATE, NEXT = (Tensor(name, (1, 2), FLOAT) for name in ("x", "state", "next"))
SUM = Graph((Node("ADD", "sum", (X, STATE), (NEXT,), {}),), {"x": X, "s": STATE}, {"n": NEXT}, b"")
STATES = {"s": "n"}


def test_a_state_of_zeros_in_the_data_starts_a_recording():
    state = np.ones((100, 2))
    state[[0, 60]] = 0
    dataset = Dataset("data", {"x": np.ones((100, 2)), "s": state})
    assert recordings_of(dataset, SUM, STATES) == [range(60), range(60, 100)]


def test_snapshots_of_state_are_run_only_a_few_steps_at_a_time():
    state = np.ones((100, 2))
    state[10] = 0
    dataset = Dataset("data", {"x": np.ones((100, 2)), "s": state})
    assert [len(each) for each in recordings_of(dataset, SUM, STATES)] == [10, 25, 25, 25, 15]


def test_whole_number_targets_do_not_divide_a_recording():
    dataset = Dataset("data", {"x": np.ones((50, 2))}, labels=np.arange(50))
    assert recordings_of(dataset, SUM, STATES) == [range(50)]


@pytest.mark.parametrize("seed", range(20))
def test_every_measured_sample_is_reached_from_the_start_of_its_recording(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, rng.choice([5, 50, 900]), rng.choice([1, 30, 150]))
    ends = np.cumsum(lengths).tolist()
    dataset = Dataset(
        "data",
        {"x": np.ones((ends[-1], 2))},
        labels=np.repeat(rng.integers(0, 2, len(lengths)), lengths),
        breaks=tuple(ends[:-1]),
    )
    dataset = replace(dataset, windowed=True, labelled_at_end=bool(seed % 2))
    calibration, evaluation, held_out = feed.split(dataset, None, SUM, STATES)
    for samples in (calibration, evaluation, evaluation.thinned(16), calibration.thinned(1)):
        invocations = list(samples.invocations())
        assert (
            [invocation.row for invocation in invocations if invocation.measured]
            == list(samples.indices)
            != []
        )
        assert all(invocation.first == (invocation.row in (0, *ends)) for invocation in invocations)
        assert invocations[0].first and invocations[-1].measured
        if dataset.labelled_at_end:
            assert {index + 1 for index in samples.indices} <= set(ends)
    if held_out:
        assert set(calibration.indices).isdisjoint(evaluation.indices)


def test_a_narrower_state_gets_finer_steps_at_both_of_its_ends():
    extents = {X: np.array([[-1.0, 1]]), STATE: np.array([[-2.0, 9]]), NEXT: np.array([[-2.0, 10]])}
    plain = choose(SUM, extents, STATES)
    narrow = choose(SUM, with_narrower_state(SUM, extents, STATES, 0.4), STATES)
    assert plain[STATE] == plain[NEXT]
    assert narrow[STATE] == narrow[NEXT]
    assert narrow[NEXT].scale == pytest.approx(plain[NEXT].scale / 2)
    assert narrow[X] == plain[X]


def test_only_the_rare_peaks_of_an_input_are_clipped():
    rows = np.tile([-1.0, 1.0], (2000, 1))
    rows[7] = (-3, 2)
    clipped = without_rare_peaks({X: rows, STATE: rows}, [X], 0.1)
    assert (clipped[X].min(), clipped[X].max()) == (-1, 1)
    assert clipped[STATE] is rows
