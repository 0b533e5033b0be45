"""The ways in which a board or its line can fail. None of them says anything about the model."""

from tinykiln.errors import ToolError


class MissingBoardError(ToolError):
    """Its port is not there, or cannot be opened."""


class BusyError(ToolError):
    """Another run held its lock, or another program its port, for too long."""


class UnpluggedError(ToolError):
    """Its port went away."""


class NoFirmwareError(ToolError):
    """Nothing answered the greeting."""


class WrongFirmwareError(ToolError):
    """It holds another model, build or protocol, or is another board."""


class RestartError(ToolError):
    """It was reset in mid-run."""


class RefusedError(ToolError):
    """Its firmware does not know a command, or has no such range of bytes."""


class CrashError(ToolError):
    """Its fault handler ran."""


class ClockError(ToolError):
    """Its firmware runs, but the clock that its board file describes did not start."""


class ExternalFlashError(ToolError):
    """Its external flash does not answer, or does not hold the weights of its firmware."""


class HangError(ToolError):
    """It stopped answering."""


class NoisyLineError(ToolError):
    """Bytes came, but no intact reply."""
