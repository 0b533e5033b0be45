"""Says what the compiler made of a model: its layers, their variants and the arena's map."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from tinykiln.engines.library import ArenaBlock, Library, Step, StepGroup
from tinykiln.engines.pushing import Pushing

#: A line of the arena's map names at most this many spells of use, and then only the last.
_MOST_SPELLS = 3


@dataclass(frozen=True)
class Explanation:
    """`str` gives the text that `export --explain` prints, and `as_dict` its JSON."""

    steps: tuple[Step, ...]
    groups: tuple[StepGroup, ...]
    blocks: tuple[ArenaBlock, ...]
    arena_bytes: int
    pushing: Pushing | None = None

    @classmethod
    def of(cls, library: Library) -> Self:
        return cls(
            library.steps, library.groups, library.blocks, library.arena_bytes, library.pushing
        )

    def __str__(self) -> str:
        lines = ["Layers, in the order that they run (cycles are estimated)"]
        lines += _indented(self._layer_table())
        if self.groups or self._pushed_steps:
            lines += ["Schedule", *_indented(self._schedule())]
        if self.blocks:
            lines += [f"Arena of {self.arena_bytes:,} bytes"]
            lines += _indented(arena_map(self.blocks, self.steps))
        return "\n".join(lines)

    def as_dict(self) -> dict[str, object]:
        layers = [
            {
                "step": number,
                "name": step.name,
                "summary": step.summary,
                "pushed": number < self._pushed_steps,
                "variant": asdict(step.variant) if step.variant else None,
                "estimated_cycles": step.cycles if step.variant else None,
                "ram_bytes": step.ram_bytes,
                "flash_bytes": step.flash_bytes,
                "external_flash_bytes": step.external_bytes,
                "storage": step.storage,
            }
            for number, step in enumerate(self.steps)
        ]
        schedule = [
            {"kind": group.kind, **_bounds(group.steps), "passes": group.passes}
            for group in self.groups
        ]
        arena = [
            {
                "offset": block.span.start,
                "bytes": len(block.span),
                "kind": block.kind,
                "writer": block.maker,
                **_bounds(block.steps),
            }
            for block in sorted(self.blocks, key=_by_place)
        ]
        return {"layers": layers, "schedule": schedule, "arena": arena}

    @property
    def _pushed_steps(self) -> int:
        return self.pushing.steps if self.pushing else 0

    def _later_passes(self) -> set[int]:
        """The steps that only repeat the first pass of their loop, and are left out of the text."""
        steps: set[int] = set()
        for group in self.groups:
            steps.update(group.steps[len(group.steps) // group.passes :])
        return steps

    def _layer_table(self) -> list[str]:
        titles = ("step", "layer", "computes", "kernel", "variant", "band", "cycles", "constants")
        rows = [(*titles, "weights")]
        left_out = self._later_passes()
        for number, step in enumerate(self.steps):
            if number in left_out:
                continue
            chosen = ("", "", "", "")
            if variant := step.variant:
                band = f"{variant.band} of {variant.height}"
                chosen = (variant.function, variant.method, band, f"{step.cycles:,}")
            storage = step.storage
            if step.external_bytes:
                storage = f"{storage}, in external flash".removeprefix(", ")
            stored = (f"{step.flash_bytes + step.external_bytes:,}", storage)
            rows.append((str(number), step.name, step.summary, *chosen, *stored))
        if any(step.is_packed or step.external_bytes for step in self.steps):
            return _table(rows, "><<<<>>><")
        return _table([row[:-1] for row in rows], "><<<<>>>")

    def _schedule(self) -> Iterator[str]:
        if self.pushing and self._pushed_steps:
            last = self._pushed_steps - 1
            steps = f"Steps 0 to {last} run" if last else "Step 0 runs"
            yield f"{steps} in push, with those cycles for each row. The rest run in invoke."
            yield f"Push takes {self.pushing}."
        left_out = self._later_passes()
        for group in self.groups:
            first = group.steps[0]
            last = group.steps[-1]
            if group.kind == "loop":
                body = _steps_text(group.steps[: len(group.steps) // group.passes])
                yield f"Steps {first} to {last} are a loop of {group.passes} passes like {body}."
            elif group.kind == "arrival":
                yield from self._arrival(last)
            elif first not in left_out:
                yield f"Steps {first} to {last} stream: they take turns on bands of rows."

    def _arrival(self, last: int) -> Iterator[str]:
        assert self.pushing is not None
        if last == 0:
            yield "Step 0 runs in push, and collects the input: streaming it would save no RAM."
        else:
            yield f"Steps 0 to {last} stream as rows are pushed, and invoke finishes them."
        yield f"Push takes {self.pushing}."
        yield f"A row of the input takes at most {self.pushing.most_row_cycles:,} cycles in push."


def arena_map(blocks: Iterable[ArenaBlock], steps: Sequence[Step]) -> list[str]:
    """A table by offset. The blocks that a layer puts in one place many times share a line."""
    spells: dict[tuple[range, str], list[range]] = defaultdict(list)
    for block in sorted(blocks, key=_by_place):
        spells[block.span, _contents(block, steps)].append(block.steps)
    rows = [("from", "to", "bytes", "holds", "during steps")]
    for (span, contents), during in spells.items():
        texts = list(map(_steps_text, during))
        if len(texts) > _MOST_SPELLS + 1:
            texts[_MOST_SPELLS:-1] = ["..."]
        rows.append((str(span[0]), str(span[-1]), str(len(span)), contents, ", ".join(texts)))
    return _table(rows, ">>><<")


def _contents(block: ArenaBlock, steps: Sequence[Step]) -> str:
    layer = "several layers" if block.maker is None else steps[block.maker].name
    descriptions = {
        "input": "an input",
        "state": "state",
        "frame": "the raw values of the next row",
        "window": "an input: the last rows that were pushed",
        "counters": "the counters of push",
        "weights": f"the weights of {layer}",
        "output": f"an output, from {layer}",
        "tensor": f"the result of {layer}",
        "rows": f"a few rows of {layer}",
        "scratch": f"scratch for {layer}",
    }
    return descriptions[block.kind]


def _by_place(block: ArenaBlock) -> tuple[int, int]:
    return block.span.start, block.steps.start


def _bounds(steps: range) -> dict[str, int]:
    return {"first_step": steps[0], "last_step": steps[-1]}


def _steps_text(steps: range) -> str:
    return str(steps[0]) if len(steps) == 1 else f"{steps[0]}-{steps[-1]}"


def _table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`alignments` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
