"""Boxes, statuses and queues behind a model: as C to export, and running on a board."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from tinykiln import device, progress
from tinykiln.api.build import DEFAULTS
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.gate import gate
from tinykiln.api.job import BoardJob
from tinykiln.api.narrowing import within_flash
from tinykiln.api.options import BuildOptions
from tinykiln.apps.decisions import FrameReport, Monitor, MonitorOptions
from tinykiln.apps.decisions.frames import host_frames
from tinykiln.conversion.samples import Record, Sample, stream_samples
from tinykiln.errors import GateError, InputError
from tinykiln.files import write_directory
from tinykiln.linking import Budget, Fitted, with_long_blocks
from tinykiln.model.reference import Reference
from tinykiln.targets import Board, BoardLike, load_board

__all__ = ["MonitorOptions", "Watched", "export_monitor", "watch"]

_MONITORING = MonitorOptions()


@dataclass(frozen=True)
class Watched:
    monitor: Monitor
    #: What the firmware takes, with the monitor in it.
    budget: Budget
    #: One for each frame: what the device sent, and what the host makes of the same frame.
    reports: tuple[FrameReport, ...]
    expected: tuple[FrameReport, ...]
    #: What stood in for the board, or None for a real one.
    emulator: str | None

    @property
    def wrong_frames(self) -> list[int]:
        pairs = zip(self.reports, self.expected, strict=True)
        return [frame for frame, (theirs, ours) in enumerate(pairs) if theirs != ours]

    @property
    def passed(self) -> bool:
        return not self.wrong_frames

    @property
    def behaviours(self) -> list[tuple[int, str]]:
        """Each behaviour that the device reported, with the number of its frame from 0."""
        reported = enumerate(report.behaviour for report in self.reports)
        return [(frame, self.monitor.behaviours[at]) for frame, at in reported if at is not None]

    def require(self) -> None:
        if self.wrong_frames:
            frame = self.wrong_frames[0]
            raise GateError(
                f"frame {frame} differs from the host reference",
                evidence=[f"host:   {self.expected[frame]}", f"device: {self.reports[frame]}"],
                hint="Flash the model by itself to see whether one of its layers is at fault.",
            )


def export_monitor(
    model: ModelLike,
    output: str | PathLike[str],
    *,
    data: DataLike | None = None,
    settings: MonitorOptions = _MONITORING,
    name: str = "model",
) -> tuple[Path, ...]:
    """Writes the monitor's C, to compile beside the library that `export` wrote under `name`."""
    name = BuildOptions(name).name
    files = Monitor.of(load_model(model, data).graph, settings).files(name)
    return write_directory(Path(output), files, owner=f"{name}-monitor")


def watch(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    settings: MonitorOptions = _MONITORING,
    options: BuildOptions = DEFAULTS,
    port: str | None = None,
    emulate: bool = False,
) -> Watched:
    """Programs a board with the model and its monitor, and shows it all of `data`, in order.

    Only the frames go to the board, and only its reports come back. A mismatch is a result.
    """
    job = BoardJob(load_board(board), options, port, emulate)
    loaded = with_room_for_monitor(load_model(model, data), job.board, settings, options)
    if loaded.data is None:
        raise InputError("there are no frames to watch", hint="Give them, in order, with --data.")
    monitor = Monitor.of(loaded.graph, settings)
    reference = Reference(loaded.graph)
    runs = []
    expected: list[FrameReport] = []
    with progress.task("Running the frames on the host"):
        for samples in _runs(loaded):
            frames = list(host_frames(reference, samples, with_inputs=monitor.reads_input))
            expected += monitor.run(frame.tensors for frame in frames)
            runs.append([frame.sample for frame in frames])
    if not expected:
        raise InputError("no recording of --data is as long as the model's window")

    fitted = _gate_with(monitor, loaded, job.board, options)
    firmware = with_long_blocks(fitted.require())
    reports = []
    with (
        job.open(firmware, loaded, program=True) as line,
        progress.task("Watching", len(expected)) as advance,
    ):
        session = device.connect(line, firmware)
        for run in runs:
            session.reset()
            for sample in run:
                [report] = session.run(sample.inputs, sample.raw, trace=False).outputs
                reports.append(monitor.parse(report))
                advance(1)
    emulator = job.emulator.name if job.emulator else None
    return Watched(monitor, fitted.budget, tuple(reports), tuple(expected), emulator)


def with_room_for_monitor(
    model: Model, board: Board, settings: MonitorOptions, options: BuildOptions
) -> Model:
    """Settles `weight_bits="auto"` for firmware that holds the monitor too."""
    if model.narrowed is None:
        return model

    def measure(candidate: Model, *, squeeze: bool) -> list[Budget]:
        monitor = Monitor.of(candidate.graph, settings)
        return [_gate_with(monitor, candidate, board, options, squeeze).budget]

    return within_flash(model, options, measure)


def _gate_with(
    monitor: Monitor, model: Model, board: Board, options: BuildOptions, squeeze: bool = True
) -> Fitted:
    if monitor.reads_input:
        options = replace(options, keep_input=True)
    return gate(model, board, options, monitor.around, squeeze=squeeze)


def _runs(model: Model) -> Iterator[Iterator[Sample]]:
    """The frames between one reset and the next. Each sound or log is streamed whole."""
    if Record.of(model.graph).window:
        for recording in model.recordings():
            yield stream_samples(recording.values, model.graph)
    elif model.dataset is not None:
        yield model.samples(len(model.dataset))
