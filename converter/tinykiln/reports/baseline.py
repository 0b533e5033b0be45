"""A report that was stored as JSON, and what has changed since."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tinykiln.errors import InputError
from tinykiln.linking import Budget, LayerCost

#: Goes up only when a key is removed or changes its meaning. Users keep these files.
FORMAT_VERSION = 1

_MAX_FILE_BYTES = 1 << 25
_HINT = "Write one with: tinykiln check --save FILE"
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


@dataclass(frozen=True)
class Build:
    """What the figures came from. `model` and `plan` are digests, and None for a user's ELF."""

    model: str | None
    plan: str | None
    compiler: str | None
    tinykiln: str


class _Usage(msgspec.Struct, frozen=True):
    used: _Count
    stack: _Count | None = None


class _Time(msgspec.Struct, frozen=True):
    cycles: _Count | None


class _Layer(msgspec.Struct, frozen=True):
    name: str
    flash_bytes: _Count
    ram_bytes: _Count
    cycles: _Count


class Stored(msgspec.Struct, frozen=True):
    """One board of a baseline. It may have more keys, which a later release added."""

    target: str
    flash: _Usage
    ram: _Usage
    time: _Time
    linked: bool
    layers: tuple[_Layer, ...]
    build: Build


@dataclass(frozen=True)
class Growth:
    before: int
    after: int
    limit: int | None = None

    @property
    def amount(self) -> int:
        return self.after - self.before


@dataclass(frozen=True)
class LayerGrowth:
    name: str
    #: `added`, `removed` or `changed`.
    status: str
    flash_bytes: int
    ram_bytes: int
    cycles: int


@dataclass(frozen=True)
class Change:
    #: Of `flash`, `RAM` and, if both sides have an estimate, `time`.
    totals: dict[str, Growth]
    #: Those that differ, the greatest change of memory first.
    layers: tuple[LayerGrowth, ...]
    #: A sentence for each field of `Build` that differs, and for what else spoils the comparison.
    causes: dict[str, str]

    def as_dict(self) -> dict[str, object]:
        totals = {
            name.lower(): {"before": total.before, "growth": total.amount, "limit": total.limit}
            for name, total in self.totals.items()
        }
        return {**totals, "changed": list(self.causes), "layers": list(map(asdict, self.layers))}


def read_baseline(path: Path) -> dict[str, Stored]:
    """Its boards, by their names in lower case."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES:,} bytes")
        if not content.strip():
            raise ValueError("it is empty, as it is when a shell redirects output to it")
        boards = msgspec.convert(_boards(json.loads(content)), list[Stored], strict=False)
    except OSError as error:
        raise InputError(
            f"cannot read the baseline {path}: {error.strerror}", hint=_HINT
        ) from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"the baseline {path} cannot be used", evidence=[str(error)], hint=_HINT
        ) from error
    return {board.target.lower(): board for board in boards}


def _boards(document: Any) -> Any:
    if not isinstance(document, dict) or "format_version" not in document:
        raise ValueError("it has no format_version, so it is not a report of `tinykiln check`")
    if (version := document["format_version"]) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version!r}, and this release reads {FORMAT_VERSION}"
        )
    if "error" in document and not document.keys() & {"boards", "flash"}:
        raise ValueError("it records a check that stopped before it had any figures")
    return document.get("boards", [document])


def compare(
    old: Stored, budget: Budget, build: Build, most_flash: int | None, most_ram: int | None
) -> Change:
    """`most_flash` and `most_ram` are the bytes by which each may have grown."""
    totals = {
        "flash": Growth(old.flash.used, budget.flash.used, most_flash),
        "RAM": Growth(old.ram.used, budget.ram.used, most_ram),
    }
    if old.time.cycles is not None and budget.time.cycles is not None:
        totals["time"] = Growth(old.time.cycles, budget.time.cycles)
    layers = sorted(
        _layer_growth(old.layers, budget.layers, timed="time" in totals),
        key=lambda layer: (-abs(layer.flash_bytes) - abs(layer.ram_bytes), -abs(layer.cycles)),
    )
    return Change(totals, tuple(layers), dict(_causes(old, budget, build)))


def _causes(old: Stored, budget: Budget, build: Build) -> Iterator[tuple[str, str]]:
    before = old.build
    if before.model != build.model:
        yield "model", "The model changed."
    if before.plan != build.plan:
        yield "plan", "The plan changed."
    if old.linked != budget.linked:
        yield "linked", "Only one of the two was linked, and the other's figures are not exact."
    elif before.compiler != build.compiler:
        yield "compiler", f"The compiler changed from {before.compiler} to {build.compiler}."
    if before.tinykiln != build.tinykiln:
        yield "tinykiln", f"tinykiln changed from {before.tinykiln} to {build.tinykiln}."
    if (old.ram.stack is None) == ("stack" in budget.ram.parts):
        yield "stack", "Only one of the two counts a stack."


def _layer_growth(
    old: Iterable[_Layer], new: Iterable[LayerCost], timed: bool
) -> Iterator[LayerGrowth]:
    before, after = _by_name(old, timed), _by_name(new, timed)
    for key in after | before:
        was, now = before.get(key), after.get(key)
        if was != now:
            status = "added" if was is None else "removed" if now is None else "changed"
            pairs = zip(was or (0, 0, 0), now or (0, 0, 0), strict=True)
            yield LayerGrowth(key[0], status, *(second - first for first, second in pairs))


def _by_name(
    layers: Iterable[_Layer | LayerCost], timed: bool
) -> dict[tuple[str, int], tuple[int, int, int]]:
    """Layers that share a name are paired in order."""
    seen: Counter[str] = Counter()
    costs = {}
    for layer in layers:
        seen[layer.name] += 1
        costs[layer.name, seen[layer.name]] = (
            layer.flash_bytes,
            layer.ram_bytes,
            layer.cycles * timed,
        )
    return costs
