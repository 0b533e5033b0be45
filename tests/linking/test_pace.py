from dataclasses import replace

import pytest

from tinykiln.linking import Time
from tinykiln.linking.pace import PushTime

PUSH = PushTime(row_cycles=20_000, stride=10, stride_may_change=True, rows_per_second=50, steps=3)


def verdict(cycles, clock_hz, push=PUSH):
    time = replace(Time.of(cycles, None, push), clock_hz=clock_hz)
    return time.pace[-1], time.as_dict()["push"]


def test_the_load_counts_every_row_and_one_invoke_for_each_stride():
    time = replace(Time.of(1_000_000, None, PUSH), clock_hz=60_000_000)
    assert time.pace == (
        "Each pushed row takes an estimated 20,000 cycles (0.333 ms), and an invoke is due every "
        "10 rows (200 ms).",
        "It keeps up with real time, using an estimated 10.0% of the CPU, if firmware can queue "
        "the values that come in the 17 ms of a row and an invoke.",
    )
    assert time.as_dict()["push"]["load"] == pytest.approx(0.1)
    assert "estimated" not in " ".join(replace(time, measured=True).pace)


def test_a_device_s_counts_replace_both_estimates_under_the_same_limit():
    time = Time.of(1_000_000, 1_250_000, PUSH)
    assert (time.cycles, time.invoke_cycles, time.excess) == (1_200_000, 1_000_000, 0)
    assert time.as_measured(1_000_000, 30_000).excess == 50_000
    assert time.as_measured(None, None) == time


def test_a_board_that_falls_behind_is_told_the_least_stride_that_would_do():
    sentence, fields = verdict(1_000_000, 4_000_000)
    assert "does not keep up" in sentence and "--stride 17" in sentence
    assert fields["keeps_up"] is False
    keeps_up = [verdict(1_000_000, 4_000_000, replace(PUSH, stride=n))[1] for n in (16, 17)]
    assert [each["keeps_up"] for each in keeps_up] == [False, True]


def test_no_stride_is_offered_where_none_would_help():
    assert "--stride" not in verdict(1_000_000, 900_000)[0]
    stateful = replace(PUSH, stride_may_change=False)
    assert "--stride" not in verdict(1_000_000, 4_000_000, stateful)[0]


def test_no_verdict_is_given_without_the_time_of_an_invoke_or_a_rate():
    sentence, fields = verdict(None, 60_000_000)
    assert "not known" in sentence and fields["keeps_up"] is None
    sentence, fields = verdict(1_000_000, 60_000_000, replace(PUSH, rows_per_second=None))
    assert "at most 500 rows a second" in sentence and fields["keeps_up"] is None
