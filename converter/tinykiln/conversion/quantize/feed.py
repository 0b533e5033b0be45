"""Which samples a conversion uses, and what the original model makes of them."""

import bisect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tinykiln import progress
from tinykiln.conversion import playback
from tinykiln.conversion.peaks import measured_outputs
from tinykiln.conversion.playback import Selection, States
from tinykiln.conversion.quantize.original import Original
from tinykiln.conversion.runtimes import explained
from tinykiln.conversion.samples import Dataset, Preprocessing, Record, require_eight_bit
from tinykiln.conversion.samples.parts import divide
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

MOST_CALIBRATED = 500
MOST_MEASURED = 1000
#: Fewer samples than this are too few to share between calibrating and measuring.
FEWEST_SPLIT = 100

#: For a model with state, the most invokes for calibrating, and again for measuring.
_MOST_STEPS = 20_000
#: The invokes that are allowed where a few samples will do: for each of them, and in all.
_STEPS_PER_SAMPLE = 100
_MOST_STEPS_THINNED = 4000
#: A recording that is too long to calibrate on is cut into pieces of this many steps.
_PIECE_STEPS = 2000
#: The most values that the int8 graph computes, over all the samples that are measured. Starting
#: a node takes as long as computing `_VALUES_PER_NODE` of them.
_MOST_WORK = 2**29
_VALUES_PER_NODE = 2000
#: The most output values that are held, unless that leaves fewer than `_FEWEST_HELD` samples.
_MOST_HELD = 2**25
_FEWEST_HELD = 8
_BATCH_VALUES = 2**18
_LARGEST_BATCH = 256


@dataclass(frozen=True)
class Feed(Selection):
    """Samples for calibrating or for measuring. Its methods give those that are measured."""

    def thinned(self, most: int) -> Self:
        """At most this many samples, evenly spread, from few enough recordings to run fast."""
        steps = sum(len(recording) for recording in self.recordings)
        most_steps = min(most * _STEPS_PER_SAMPLE, _MOST_STEPS_THINNED)
        if steps <= most_steps:
            return self.measuring(most)
        kept = self.recordings[:: math.ceil(steps / most_steps)]
        rows = {row for recording in kept for row in recording}
        indices = [row for row in self.indices if row in rows]
        return replace(self, indices=indices, recordings=kept).measuring(most)

    def measuring(self, most: int) -> Self:
        """At most this many of the samples, evenly spread, and the steps that lead up to them."""
        indices = self.indices[:: math.ceil(len(self) / most)]
        recordings = []
        for recording in self.recordings:
            count_before_end = bisect.bisect_left(indices, recording.stop)
            if count_before_end > 0 and indices[count_before_end - 1] in recording:
                recordings.append(range(recording.start, indices[count_before_end - 1] + 1))
        return replace(self, indices=indices, recordings=recordings)

    def raw(self) -> Iterator[tuple[Array, ...]]:
        """For each sample, an array for each of the data's columns."""
        return (self.dataset[index] for index in self.indices)

    def real(self, steps: Mapping[str, Preprocessing]) -> Iterator[list[Array]]:
        """As `raw`, after the preprocessing."""
        in_order = [steps.get(name, Preprocessing()) for name in self.dataset.columns]
        for raw in self.raw():
            yield [step(values) for step, values in zip(in_order, raw, strict=True)]


def real_inputs(dataset: Dataset, row: int, graph: Graph, record: Record) -> dict[str, Array]:
    """A sample as the float model takes it."""
    raw = playback.raw_inputs(dataset, row, graph)
    return {name: record.step(name)(values) for name, values in raw.items()}


class Feeds(NamedTuple):
    calibration: Feed
    evaluation: Feed
    #: Whether the two have no samples in common.
    held_out: bool


def split(data: Dataset, eval_data: Dataset | None, graph: Graph, states: States) -> Feeds:
    """Chooses the samples. A very large or long graph gets fewer, to bound time and memory."""
    work = sum(node.outputs[0].size + _VALUES_PER_NODE for node in graph.nodes)
    most_invokes = max(_MOST_WORK // work, FEWEST_SPLIT)
    output_size = sum(tensor.size for tensor in graph.outputs.values())
    most_measured = min(MOST_MEASURED, most_invokes, max(_MOST_HELD // output_size, _FEWEST_HELD))
    if not graph.has_state and not states:
        return split_samples(data, eval_data, most_measured)
    feeds = _split_recordings(data, eval_data, graph, states, most_invokes)
    return feeds._replace(evaluation=feeds.evaluation.measuring(most_measured))


def split_samples(data: Dataset, eval_data: Dataset | None, most_measured: int) -> Feeds:
    """Chooses the samples for a model without state."""
    order = data.shuffled()
    if eval_data is not None:
        calibrated = order[:MOST_CALIBRATED]
        measured = eval_data.shuffled()
    elif len(order) >= FEWEST_SPLIT and data.windowed:
        return _split_windows(data, most_measured)
    elif len(order) >= FEWEST_SPLIT:
        count = min(len(order) // 2, MOST_CALIBRATED)
        calibrated = order[:count]
        measured = order[count:]
    else:
        calibrated = order
        measured = order
    return Feeds(
        Feed(data, sorted(calibrated)),
        Feed(eval_data or data, sorted(measured[:most_measured])),
        held_out=eval_data is not None or len(order) >= FEWEST_SPLIT,
    )


def _split_windows(data: Dataset, most_measured: int) -> Feeds:
    """The windows of one recording are much alike, so they go to one side."""
    order = data.shuffled()
    share = min(MOST_CALIBRATED / len(data), 0.5)
    larger, smaller = map(set, divide(data, (1 - share, share)).indices)
    held_out = bool(smaller)
    if not held_out:
        smaller = larger
    calibrated = [index for index in order if index in smaller]
    measured = [index for index in order if index in larger]
    return Feeds(
        Feed(data, sorted(calibrated[:MOST_CALIBRATED])),
        Feed(data, sorted(measured[:most_measured])),
        held_out,
    )


def _split_recordings(
    data: Dataset, eval_data: Dataset | None, graph: Graph, states: States, most_invokes: int
) -> Feeds:
    """A recording counts as one sample, and goes to one side, since its steps are much alike."""

    def by_label(dataset: Dataset) -> list[list[range]]:
        recordings = []
        for recording in playback.recordings_of(dataset, graph, states):
            too_long = len(recording) > _MOST_STEPS and not dataset.labelled_at_end
            recordings += playback.cut(recording, _PIECE_STEPS) if too_long else [recording]
        return playback.shuffled_by_label(dataset, recordings)

    def feed(dataset: Dataset, groups: list[list[range]]) -> Feed:
        order = playback.interleaved(groups)
        most_steps = min(_MOST_STEPS, most_invokes)
        if dataset.labelled_at_end:
            # A label says nothing of a recording that was cut short.
            most_steps = max(most_steps, len(order[0]))
        return Feed.of_recordings(dataset, order, most_steps)

    groups = by_label(data)
    counts = [len(group) for group in groups]
    can_share = sum(counts) >= FEWEST_SPLIT and min(counts) > 1
    if eval_data is not None:
        calibrated = groups
        measured = by_label(eval_data)
    elif can_share:
        calibrated = [group[0::2] for group in groups]
        measured = [group[1::2] for group in groups]
    else:
        calibrated = groups
        measured = groups
    return Feeds(
        feed(data, calibrated),
        feed(eval_data or data, measured),
        held_out=eval_data is not None or can_share,
    )


def check(feed: Feed, eight_bit: Collection[str], states: States) -> None:
    """Refuses an input that never varies, or that is not the 8-bit values that it is said to be."""
    dataset = feed.dataset
    rows = [invocation.row for invocation in feed.invocations()]
    for name, column in dataset.columns.items():
        if name in states:
            continue
        first = np.asarray(column[rows[0]])
        # A lone sample can only be compared with itself.
        standard = first if len(rows) > 1 else first.flat[0]
        if not any((np.asarray(column[row]) != standard).any() for row in rows):
            raise InputError(
                f"{dataset.name} is constant: for input '{name}', "
                f"sample {rows[0]} is the same as every other",
                hint="Calibration needs real inputs, as varied as those that the device will see.",
            )
        if name in eight_bit:
            for row in rows:
                require_eight_bit(np.asarray(column[row]), f"{dataset.name}: sample {row}")


def predict(original: Original, graph: Graph, feed: Feed, record: Record) -> list[Array]:
    """Each output for every sample, from the original, so that the rewrites are measured too."""
    with (
        explained(f"{original.name} fails on the samples of {feed.dataset.name}"),
        progress.task("Running the original model", len(feed)) as advance,
    ):
        if feed.recordings:
            player = _OriginalPlayer(original, graph, record)
            rows = []
            for outputs in measured_outputs(player, feed, graph, record.states):
                rows.append(outputs.values())
                advance(1)
            return [np.stack(column) for column in zip(*rows, strict=True)]
        batches = []
        for batch in _batches(feed, record):
            batches.append(original.predict(batch))
            advance(len(batch[0]))
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


def _batches(feed: Feed, record: Record) -> Iterator[list[Array]]:
    sample_size = sum(values.size for values in next(feed.raw()))
    batch_size = min(max(_BATCH_VALUES // sample_size, 1), _LARGEST_BATCH)
    for start in range(0, len(feed), batch_size):
        part = replace(feed, indices=feed.indices[start : start + batch_size])
        yield [np.stack(column) for column in zip(*part.real(record.preprocessing), strict=True)]


@dataclass(frozen=True)
class _OriginalPlayer:
    original: Original
    graph: Graph
    record: Record

    def reset(self) -> None:
        self.original.reset()

    def inputs(self, dataset: Dataset, row: int) -> dict[str, Array]:
        return real_inputs(dataset, row, self.graph, self.record)

    def invoke(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return self.original.step(list(inputs.values()))

    def output(self, result: Sequence[Array], name: str) -> Array:
        return result[list(self.graph.outputs).index(name)]
