"""The hop of a microWakeWord model, which its `.tflite` does not hold and its manifest does."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.samples import Record
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph

_log = logging.getLogger("tinykiln")

#: A manifest of version 1 states no hop, and ESPHome gives its model this one.
_FIRST_VERSION_HOP_MS = 20
_MOST_CHARACTERS = 2**20


class _MicroSettings(msgspec.Struct):
    feature_step_size: Annotated[float, msgspec.Meta(gt=0)] | None = None


class _WakeWordManifest(msgspec.Struct):
    type: Literal["micro"]
    version: int
    micro: _MicroSettings


class SettledHop(NamedTuple):
    options: ConvertOptions
    #: The manifest, if the hop came from one.
    files: tuple[Path, ...] = ()


def with_manifest_hop(path: Path, graph: Graph, options: ConvertOptions) -> SettledHop:
    """Gives `--features microfrontend` the hop of the manifest beside the model at `path`."""
    record = Record.of(graph)
    if options.features != "microfrontend" or record.window:
        return SettledHop(options)
    manifest = path.with_suffix(".json")
    try:
        hop = _hop_in(manifest)
    except ValueError as error:
        # Those models all have state. Any other is likelier to be made for the default.
        if options.hop is None and graph.has_state and record.foreign:
            _log.warning(
                f"{path.name} does not say which hop it was trained with, and {manifest.name} "
                f"beside it {error}, so the hop is the default. A microWakeWord model needs "
                "its own: give --hop 10 for one of version 2, or --hop 20 for one of version 1"
            )
        return SettledHop(options)
    if options.hop not in (None, hop):
        raise InputError(
            f"--hop is {options.hop} ms, and {manifest} says that the model takes {hop:g} ms",
            hint="Leave out --hop, in tinykiln.toml too, or correct the manifest.",
        )
    return SettledHop(replace(options, hop=hop), (manifest.absolute(),))


def _hop_in(manifest: Path) -> float:
    """In milliseconds. The text of a `ValueError` ends a sentence about the file."""
    if not manifest.is_file():
        raise ValueError("is missing")
    try:
        with manifest.open(encoding="utf-8-sig") as file:
            stated = msgspec.json.decode(file.read(_MOST_CHARACTERS), type=_WakeWordManifest)
    except (OSError, UnicodeError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"cannot be read as a microWakeWord manifest ({error})") from error
    if stated.micro.feature_step_size is not None:
        return stated.micro.feature_step_size
    if stated.version == 1:
        return _FIRST_VERSION_HOP_MS
    raise ValueError("has no feature_step_size")
