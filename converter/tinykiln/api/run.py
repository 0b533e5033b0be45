"""Putting firmware on a board, proving that it computes what the host does, and timing it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from tinykiln.api.build import DEFAULTS, choose_weight_bits
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.deploy import Pathlike, check_count, deploy
from tinykiln.api.job import BenchLike, BoardJob
from tinykiln.api.options import BuildOptions
from tinykiln.api.replay import read_replay
from tinykiln.device import Profile, Validation
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import Budget
from tinykiln.targets import BoardLike

_log = logging.getLogger(__name__)


class Settings(TypedDict, total=False):
    """The keywords that are passed on to `deploy`."""

    options: BuildOptions
    port: str | None
    emulate: bool
    probe: str | None
    bench: BenchLike | None
    #: Called as soon as the budget is known.
    on_budget: Callable[[Budget], None]


@dataclass(frozen=True)
class Run:
    """What came of running a model on a board. Its budget has the device's cycles, if counted."""

    budget: Budget
    validation: Validation

    @property
    def passed(self) -> bool:
        return self.validation.passed and self.budget.fits

    def require(self) -> None:
        """Raises for a wrong byte, or for more cycles than `max_cycles`."""
        self.validation.require()
        self.budget.require()


def flash(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    samples: int | None = None,
    replay: Pathlike | None = None,
    failures: Pathlike | None = None,
    **settings: Unpack[Settings],
) -> Run:
    """Builds, gates, programs and validates. Over budget raises before anything is written.

    A mismatch is a result: see `Run.passed`. Its input is saved in the folder `failures`, or
    else in the cache, as a file to `replay`.
    """
    return _run(model, board, data, samples, replay, failures, settings, program=True)


def validate(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    samples: int | None = None,
    replay: Pathlike | None = None,
    failures: Pathlike | None = None,
    **settings: Unpack[Settings],
) -> Run:
    """Validates as `flash` does a board that already runs this model, built with these options."""
    return _run(model, board, data, samples, replay, failures, settings, program=False)


def profile(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    **settings: Unpack[Settings],
) -> Profile:
    """Gives time, RAM and flash by layer, on a board that already runs this model."""
    job = _job(board, settings)
    loaded = choose_weight_bits(model, job.board, data=data, options=job.options)
    if job.emulator and not job.counts_cycles:
        # The profile is then the compiler's estimate, for which nothing has to run.
        _, firmware = job.build(loaded, settings.get("on_budget", lambda _: None))
        return Profile.of(firmware, (), job.emulator.name)
    with deploy(loaded, job.board, program=False, **settings) as device:
        return device.profile()


def _job(board: BoardLike, settings: Settings) -> BoardJob:
    return BoardJob.of(
        board,
        settings.get("options", DEFAULTS),
        settings.get("port"),
        settings.get("emulate", False),
        settings.get("probe"),
        settings.get("bench"),
    )


def _run(
    model: ModelLike,
    board: BoardLike,
    data: DataLike | None,
    samples: int | None,
    replay: Pathlike | None,
    failures: Pathlike | None,
    settings: Settings,
    *,
    program: bool,
) -> Run:
    # Bad arguments are refused before anything is written to a board.
    check_count(samples)
    if replay and samples:
        raise InputError("--replay runs all that its file holds, so it cannot go with --samples")
    job = _job(board, settings)
    loaded = load_model(model, data)
    if replay:
        read_replay(replay, loaded.graph)
    if job.counts_cycles:
        # The device's own count decides, so an estimate must not stop it from running.
        settings = settings | {"options": replace(job.options, max_cycles=None)}
    with deploy(loaded, job.board, program=program, **settings) as device:
        result = device.validate(samples, replay=replay, failures=failures, thorough=not program)

    limit = job.options.max_cycles
    time = replace(device.budget.time, limit=limit, from_micros=result.cycles_from_micros)
    time = time.as_measured(result.cycles, result.row_cycles)
    counted_idle_hooks = time.measured and job.emulator is None and result.layers > 0
    if time.excess and counted_idle_hooks and program:
        if job.port and job.board.port.may_change_port:
            # The name that was given may by now be another board's.
            settings = settings | {"port": device.port}
        result = _timed_without_hooks(result, loaded, job, settings)
        time = time.as_measured(result.cycles, result.row_cycles)
    elif time.excess and counted_idle_hooks:
        _log.warning("these cycles include idle validation hooks, which `flash` would leave out")
    if limit is not None and time.cycles is None and result.passed:
        raise ToolError("--max-cycles cannot be checked, since this firmware counts no cycles")
    return Run(replace(device.budget, time=time), result)


def _timed_without_hooks(
    result: Validation, model: Model, job: BoardJob, settings: Settings
) -> Validation:
    """Programs a real board again, so that the calls of idle hooks fail no limit on cycles."""
    _log.info("Over --max-cycles with validation hooks, so timing the firmware without them")
    settings = settings | {"on_budget": lambda _: None}
    with deploy(model, job.board, hooks=False, **settings) as device:
        return replace(result, cycles=device.cycles, row_cycles=device.row_cycles)
