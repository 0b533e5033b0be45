"""What the `kiln` fixture gives a test."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Unpack

import pytest

from tinykiln.api.build import DEFAULTS
from tinykiln.api.convert import DataLike, ModelLike
from tinykiln.api.deploy import Device, deploy
from tinykiln.api.options import BuildOptions
from tinykiln.api.run import Settings
from tinykiln.errors import TinykilnError


class Kiln(ExitStack):
    """Puts models on the board of one test, and releases that board when the test ends."""

    def __init__(
        self,
        board: str | None,
        properties: list[tuple[str, object]],
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__()
        self._board = board
        self._properties = properties
        self._settings = settings

    def flash(
        self,
        model: ModelLike,
        data: DataLike | None = None,
        *,
        options: BuildOptions = DEFAULTS,
        program: bool = True,
    ) -> Device:
        """Replaces any model that this test flashed before. A missing board fails the test."""
        if self._board is None:
            pytest.fail("this test needs a board: give --board or --bench", pytrace=False)
        self.close()
        settings = self._settings.copy()
        settings["options"] = options
        try:
            device = self.enter_context(
                deploy(model, self._board, data=data, program=program, **settings)
            )
        except TinykilnError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if device.hook_shortfall:
            warnings.warn(device.hook_shortfall, pytest.PytestWarning, stacklevel=2)
        device.strict = True
        self.enter_context(self._recording(device))
        return device

    @contextmanager
    def _recording(self, device: Device) -> Iterator[None]:
        """JUnit XML gets what the test measured. The board is not asked, since it may have hung."""
        try:
            yield
        finally:
            facts = {
                "board": device.board.name,
                "model": device.model.name,
                "emulator": device.emulator,
                "flash_bytes": device.budget.flash.used,
                "external_flash_bytes": device.budget.external_flash.used or None,
                "ram_bytes": device.budget.ram.used,
                **device.figures,
            }
            self._properties += [
                (name, value) for name, value in facts.items() if value is not None
            ]
