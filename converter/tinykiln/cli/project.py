"""Finds the project file, and works out which of its keys apply to one command line."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tinykiln.api.options import size_of
from tinykiln.cli.unused import Values, is_quantized, names_under
from tinykiln.conversion.options import ConvertOptions
from tinykiln.errors import InputError
from tinykiln.options import FilePath, Heading, Option, Switch, flag_of

_log = logging.getLogger(__name__)

_USUAL_FILE = Path("tinykiln.toml")


@dataclass(frozen=True)
class ProjectChoice:
    """Which project file to read. Every command that takes a model has these options."""

    project: Annotated[
        Path | None,
        Option(
            Heading.GENERAL,
            FilePath("PATH"),
            "Take defaults from this file or folder, not ./tinykiln.toml.",
        ),
    ] = None
    no_project: Annotated[bool, Option(Heading.GENERAL, Switch(), "Read no project file.")] = False

    @property
    def path(self) -> Path | None:
        """The file to read, if there is one."""
        if self.no_project:
            return None
        if self.project is None and os.path.lexists(_USUAL_FILE):
            return _USUAL_FILE
        if self.project is not None and os.path.isdir(self.project):  # noqa: PTH112 (never raises)
            return self.project / _USUAL_FILE
        return self.project

    @property
    def watched(self) -> list[Path]:
        """The file whose creation or change would change the defaults."""
        return [] if self.no_project else [self.path or _USUAL_FILE]


@dataclass
class Defaults:
    """The keys of a project file beside the flags of a command line, which override them."""

    path: Path
    keys: dict[str, Any]
    flags: dict[str, Any]

    @property
    def values(self) -> Values:
        return self.keys | self.flags

    def from_file(self, name: str) -> bool:
        return name in self.keys and name not in self.flags

    def leave_out(self, *names: str, warning: str = "") -> None:
        """Drops keys. One that the user may expect to apply needs a `warning` that says why."""
        dropped = [name for name in names if self.from_file(name)]
        for name in dropped:
            del self.keys[name]
        if dropped and warning:
            _log.warning("not using %s from %s: %s", ", ".join(dropped), self.path, warning)

    def leave_out_those_of_another_model(self) -> None:
        """An int8 model on the command line is not the one that the file says how to convert."""
        own = self.keys.get("model")
        if not is_quantized(self.flags):
            return
        if own is not None and os.path.realpath(own) == os.path.realpath(self.flags["model"]):
            return
        against_float = set(names_under(Heading.ACCURACY, ConvertOptions)) - {"min_accuracy"}
        self.leave_out("eval_data", *against_float)
        if own is not None:
            self.leave_out(
                *names_under(Heading.CONVERSION, ConvertOptions),
                *names_under(Heading.STREAMS, ConvertOptions),
                warning=f"that describes {own}. Give it as a flag if this model needs it too.",
            )

    def leave_out_limits_that_need_a_board(self) -> None:
        """Without a board there is no memory to take a share of, and flash is not measured."""
        warning = "that needs a board, and this run has only a CPU"
        knows_ram = "chip_ram" in self.flags
        if self._is_share("max_ram") and not knows_ram:
            self.leave_out("max_ram", warning=warning)
        limits_ram = knows_ram or "max_ram" in self.values
        if self._is_share("max_flash") or not limits_ram:
            self.leave_out("max_flash", warning=warning)
        if "max_flash" in self.values:
            # The two limits stand for the memories of a chip, which serves as a board.
            return
        self.leave_out("reserve_flash", warning=warning)
        if not limits_ram or (self._is_share("reserve_ram") and not knows_ram):
            self.leave_out("reserve_ram", warning=warning)

    def keep_reserves_off_smaller_limits(self) -> None:
        """A reserve comes off the limit, unless a flag gives a limit that it would use up.

        Such a flag can only mean the model's own part. The limit is then raised by the reserve, so
        that the model gets what the flag says, and the board must still have room for both.
        """
        values = self.values
        if "board" not in values and "max_flash" in values and "max_ram" in values:
            # These are the sizes of a chip's memories, which nothing may raise.
            return
        for most, reserve in (("max_flash", "reserve_flash"), ("max_ram", "reserve_ram")):
            if most not in self.flags or not self.from_file(reserve):
                continue
            if self._is_share(most) or self._is_share(reserve):
                continue
            limit = size_of(flag_of(most), values[most], None)
            reserved = size_of(flag_of(reserve), values[reserve], None)
            if 0 < limit <= reserved:
                _log.info(
                    "%s is no more than the %s of %s, so it is taken as the model's own part",
                    flag_of(most),
                    reserve,
                    self.path,
                )
                self.flags[most] = limit + reserved

    def choose_the_only_board(self, command: str) -> None:
        if not self.from_file("board"):
            return
        boards = self.keys["board"]
        if len(boards) > 1:
            raise InputError(
                f"{command} takes one board, and {self.path} names {', '.join(boards)}",
                hint="Choose one with --board.",
            )
        self.keys["board"] = boards[0]

    def refuse_code(self, *, programs_board: bool) -> None:
        """Stops a command that runs firmware from running code that only the file asks for."""
        from tinykiln.api.project import refuse_board_scripts, refuse_native_runtime
        from tinykiln.cli.options import board_and_bench

        if "trust_code" in self.flags or "board" not in self.values:
            return
        board, _ = board_and_bench(self.values["board"], self.flags.get("bench"))
        # A name that is no file is a built-in board, or one of a bench that the user chose.
        is_its_file = self.from_file("board") and os.path.lexists(self.keys["board"])
        if is_its_file and programs_board and "emulate" not in self.flags:
            refuse_board_scripts(self.path, board)
        if self.from_file("tflm"):
            refuse_native_runtime(self.path, board, self.keys["tflm"])

    def announce(self) -> None:
        if taken := [name for name in self.keys if self.from_file(name)]:
            _log.info("From %s: %s", self.path, ", ".join(taken))

    def _is_share(self, name: str) -> bool:
        return str(self.values.get(name, "")).rstrip().endswith("%")
