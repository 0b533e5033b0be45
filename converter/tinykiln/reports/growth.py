"""How flash, RAM and cycles have changed since a baseline, in all and by layer."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

from tinykiln.linking import Budget, LayerCost
from tinykiln.reports.baseline import Build, StoredBoard, StoredLayer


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
    external_flash_bytes: int = 0


@dataclass(frozen=True)
class Change:
    #: The growth of `flash` and `RAM`, of `external flash` if either side has any, and of `time` if
    #: both have an estimate.
    totals: dict[str, Growth]
    #: The layers that differ, the greatest change of memory first.
    layers: tuple[LayerGrowth, ...]
    #: A sentence for each field of `Build` that differs, and for what else spoils the comparison.
    causes: dict[str, str]

    def as_dict(self) -> dict[str, object]:
        totals = {
            name.lower().replace(" ", "_"): {
                "before": total.before,
                "growth": total.amount,
                "limit": total.limit,
            }
            for name, total in self.totals.items()
        }
        return {**totals, "changed": list(self.causes), "layers": list(map(asdict, self.layers))}


class _Cost(NamedTuple):
    flash_bytes: int = 0
    ram_bytes: int = 0
    cycles: int = 0
    external_flash_bytes: int = 0


def compare(
    old: StoredBoard,
    budget: Budget,
    build: Build,
    most_flash: int | None,
    most_ram: int | None,
    most_external: int | None = None,
) -> Change:
    """The last three are the bytes by which each memory may have grown."""
    totals = {
        "flash": Growth(old.flash.used, budget.flash.used, most_flash),
        "RAM": Growth(old.ram.used, budget.ram.used, most_ram),
    }
    if old.external_flash.used or budget.external_flash.used:
        totals["external flash"] = Growth(
            old.external_flash.used, budget.external_flash.used, most_external
        )
    if old.time.cycles is not None and budget.time.cycles is not None:
        totals["time"] = Growth(old.time.cycles, budget.time.cycles)
    layers = _layer_growth(old.layers, budget.layers, timed="time" in totals)
    ranked = sorted(layers, key=_magnitude, reverse=True)
    return Change(totals, tuple(ranked), dict(_causes(old, budget, build)))


def _magnitude(layer: LayerGrowth) -> tuple[int, int]:
    memories = (layer.flash_bytes, layer.external_flash_bytes, layer.ram_bytes)
    return sum(map(abs, memories)), abs(layer.cycles)


def _causes(old: StoredBoard, budget: Budget, build: Build) -> Iterator[tuple[str, str]]:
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
    if before.counts_hooks and not build.counts_hooks and build.model is not None:
        yield "counts_hooks", "The baseline counted validation hooks, which hides growth: renew it."
    counted_stack = old.ram.stack is not None
    if counted_stack != ("stack" in budget.ram.parts):
        yield "stack", "Only one of the two counts a stack."


def _layer_growth(
    old: Iterable[StoredLayer], new: Iterable[LayerCost], timed: bool
) -> Iterator[LayerGrowth]:
    before = _costs_by_name(old, timed)
    after = _costs_by_name(new, timed)
    for key in after | before:
        if key not in before:
            status = "added"
        elif key not in after:
            status = "removed"
        elif before[key] != after[key]:
            status = "changed"
        else:
            continue
        name, _ = key
        was = before.get(key, _Cost())
        now = after.get(key, _Cost())
        yield LayerGrowth(
            name,
            status,
            flash_bytes=now.flash_bytes - was.flash_bytes,
            ram_bytes=now.ram_bytes - was.ram_bytes,
            cycles=now.cycles - was.cycles,
            external_flash_bytes=now.external_flash_bytes - was.external_flash_bytes,
        )


def _costs_by_name(
    layers: Iterable[StoredLayer | LayerCost], timed: bool
) -> dict[tuple[str, int], _Cost]:
    """Each key is a name and its occurrence, so that layers which share a name pair up in order."""
    seen: Counter[str] = Counter()
    costs = {}
    for layer in layers:
        seen[layer.name] += 1
        cycles = layer.cycles if timed else 0
        costs[layer.name, seen[layer.name]] = _Cost(
            layer.flash_bytes, layer.ram_bytes, cycles, layer.external_flash_bytes
        )
    return costs
