"""Takes a trained model to a microcontroller, and proves that it arrived.

docs/commands.md describes the functions.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tinykiln.errors import GateError, InputError, TinykilnError, ToolError

if TYPE_CHECKING:
    from tinykiln.api.build import Written, build, check, choose_weight_bits, export
    from tinykiln.api.convert import ConvertOptions, Model, convert, load_model
    from tinykiln.api.deploy import Device, deploy
    from tinykiln.api.fit import Candidate, Choice, NothingFitsError, Variant, fit
    from tinykiln.api.hook import hook
    from tinykiln.api.monitor import MonitorOptions, Watched, export_monitor, watch
    from tinykiln.api.options import BuildOptions
    from tinykiln.api.project import Project, load_project
    from tinykiln.api.report import conversion_report, report
    from tinykiln.api.run import Run, flash, profile, validate
    from tinykiln.api.setup import setup
    from tinykiln.api.sweep import OperatingPoint, Sweep, sweep_thresholds
    from tinykiln.api.train import Trained, TrainOptions, train
    from tinykiln.device import Bench, Mismatch, Profile, Validation, ValidationError
    from tinykiln.engines import Explanation
    from tinykiln.linking import Budget, OverBudgetError
    from tinykiln.reports import Report, render_report, write_report
    from tinykiln.targets import Board, list_boards, load_board

__all__ = [
    "Bench",
    "Board",
    "Budget",
    "BuildOptions",
    "Candidate",
    "Choice",
    "ConvertOptions",
    "Device",
    "Explanation",
    "GateError",
    "InputError",
    "Mismatch",
    "Model",
    "MonitorOptions",
    "NothingFitsError",
    "OperatingPoint",
    "OverBudgetError",
    "Profile",
    "Project",
    "Report",
    "Run",
    "Sweep",
    "TinykilnError",
    "ToolError",
    "TrainOptions",
    "Trained",
    "Validation",
    "ValidationError",
    "Variant",
    "Watched",
    "Written",
    "build",
    "check",
    "choose_weight_bits",
    "conversion_report",
    "convert",
    "deploy",
    "export",
    "export_monitor",
    "fit",
    "flash",
    "hook",
    "list_boards",
    "load_board",
    "load_model",
    "load_project",
    "profile",
    "render_report",
    "report",
    "setup",
    "sweep_thresholds",
    "train",
    "validate",
    "watch",
    "write_report",
]

if not TYPE_CHECKING:
    #: Where a public name is looked for. The modules that are quickest to import come first.
    _HOMES = (
        "targets",
        "api.convert",
        "api.build",
        "engines",
        "linking",
        "api.run",
        "device",
        "api.setup",
        "api.report",
        "reports",
        "api.project",
        "api.hook",
        "api.deploy",
        "api.monitor",
        "api.sweep",
        "api.train",
        "api.fit",
    )

    def __getattr__(name: str) -> object:
        """Imports on first use, which keeps `--help` instant and set-up free of dependencies."""
        if name in ("accuracy", "postprocess"):
            return import_module(f"{__name__}.{name}")
        if name in __all__:
            for home in _HOMES:
                module = import_module(f"{__name__}.{home}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
