"""Chains of ADD, MUL and tables, four values at a time.

A store of a byte could change any input as far as a C compiler knows, so it finishes each value
before it loads the next. Here four are loaded first. Their loads then overlap on a Cortex-M4, and
their arithmetic pairs up on a Cortex-M7.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable.elementwise import Elementwise, Stage
from tinykiln.engines.aot.kernels import KernelVariant, repriced, work_variants
from tinykiln.model.layers import Lookup, Rows, Scan, TableReads, Work, height_of
from tinykiln.model.operators.routine import Loop

_LANES = 4
_FORMS = ("lookup", "linear_add", "product")
#: A channel's loop takes this many pixels. A Cortex-M7's must stay in its data cache meanwhile.
_M4_BLOCK_PIXELS = 128
_M7_BLOCK_PIXELS = 32
#: The code around the stages, and that of one stage for one value.
_FRAME_BYTES = 100
_STAGE_BYTES = 22
_TABLE_BYTES = 256


class _DspOperand(NamedTuple):
    #: The C pointer to it, and the variable that holds its current value.
    name: str
    value: str
    #: For a constant that has rows, how far each is from the last.
    row_step: int
    #: How far it moves for each turn of the inner loop. If that is 0, it is read before the loop.
    stride: int


class _LaneStage(NamedTuple):
    form: str
    #: If one operand is the same throughout the inner loop, it is the second.
    operands: tuple[str, str]
    second_is_fixed: bool
    numbers: Mapping[str, int | str]
    clamp: tuple[int, int]
    #: Whether one instruction can do both its shift and its clamp.
    shifts_and_saturates: bool


def lookup(
    cpu: Cpu, layer: Lookup, reads: tuple[Rows, ...], portable: Iterable[KernelVariant]
) -> Iterator[KernelVariant]:
    """A table by itself already goes four values at a time in the portable code."""
    values = layer.output.size
    work = Work({"lookup: value": values}, (TableReads(_TABLE_BYTES, values),))
    return repriced(cpu, portable, height_of(layer.output.shape), reads, work)


def variants(cpu: Cpu, chain: Elementwise) -> Iterator[KernelVariant]:
    if any(stage.form not in _FORMS for stage in chain.stages):
        yield from work_variants(cpu, chain.code, chain.height, chain.reads, _one_at_a_time(chain))
        return
    yield from _variants_in_order(cpu, chain, by_channel=False)
    if _has_numbers_by_channel(chain):
        yield from _variants_in_order(cpu, chain, by_channel=True)


def _variants_in_order(cpu: Cpu, chain: Elementwise, by_channel: bool) -> Iterator[KernelVariant]:
    """`by_channel` makes the inner loop one over pixels, so a channel's numbers are read once."""
    inner = chain.loops[0] if by_channel else chain.loops[-1]
    block = 0
    if by_channel:
        block = _M7_BLOCK_PIXELS if cpu.dual_issue else _M4_BLOCK_PIXELS
    operands = tuple(
        _DspOperand(operand.name, operand.value, operand.row_step, stride)
        for operand, stride in zip(chain.operands, inner.strides[:-1], strict=True)
    )
    fixed = {operand.value for operand in operands if operand.stride == 0}
    stages = tuple(_lane_stage(stage, fixed) for stage in chain.stages)
    length = chain.per_row if inner is chain.loops[0] else inner.times
    widths = [_LANES] if length % _LANES == 0 else [_LANES, 1]
    if length < _LANES and inner is not chain.loops[0]:
        widths = [length]
    params = {
        "stages": stages,
        "operands": operands,
        "fixed": tuple(sorted(fixed)),
        "loops": tuple(chain.loops),
        "outer_loops": tuple(chain.loops[:-1]),
        "per_row": chain.per_row,
        "block": block,
        "out_stride": inner.strides[-1],
        "widths": tuple(widths),
    }
    slots_for_lanes = sum(widths) * (len(operands) + 1 + 2 * len(stages))
    slots = chain.code.stack_slots + len(operands) + slots_for_lanes + 4
    code = replace(chain.code, template="chain_dsp", params=params, stack_slots=slots)

    def work(band: int) -> Work:
        return _four_at_a_time(chain, stages, inner, band, block)

    code_bytes = _FRAME_BYTES + _STAGE_BYTES * len(stages) * sum(widths)
    method = "4 values at a time, by channel" if by_channel else "4 values at a time"
    return work_variants(
        cpu, code, chain.height, chain.reads, work, method=method, code_bytes=code_bytes
    )


def _has_numbers_by_channel(chain: Elementwise) -> bool:
    """Whether more operands stay the same from pixel to pixel than from channel to channel."""
    if len(chain.loops) != 2:
        return False
    pixels, channels = chain.loops
    return pixels.strides.count(0) > channels.strides.count(0)


def _lane_stage(stage: Stage, fixed: set[str]) -> _LaneStage:
    a, b = stage.operands
    numbers = dict(stage.numbers)
    if a in fixed and stage.form != "lookup":
        a, b = b, a
        suffix = "zero" if stage.form == "product" else "factor"
        numbers[f"a_{suffix}"] = stage.numbers[f"b_{suffix}"]
        numbers[f"b_{suffix}"] = stage.numbers[f"a_{suffix}"]
    shift = numbers.get("shift")
    at_once = isinstance(shift, int) and shift > 0 and stage.clamp == (-128, 127)
    return _LaneStage(stage.form, (a, b), b in fixed, numbers, stage.clamp, at_once)


def _four_at_a_time(
    chain: Elementwise, stages: tuple[_LaneStage, ...], inner: Loop, band: int, block: int
) -> Work:
    values = chain.layer.output.size
    calls = divide_up(chain.height, band)
    if inner is not chain.loops[0]:
        length = inner.times
        inner_loops = values // length
    else:
        length = band * chain.per_row
        inner_loops = calls * math.prod(loop.times for loop in chain.loops[1:])
        if block:
            inner_loops *= divide_up(length, block)
    # The values that are left over at the end of an inner loop go one at a time.
    alone = 0.0
    if length > _LANES or block:
        alone = values * (length % _LANES) / length

    counts: Counter[str] = Counter()
    counts["chain: channel of a block" if block else "chain: inner loop"] = inner_loops
    counts["chain: value alone"] = round(alone * len(stages))
    for stride in inner.strides[:-1]:
        if stride:
            counts["chain: load"] += values
    for stage in stages:
        is_prepared = stage.second_is_fixed and stage.form != "lookup"
        kind = f"{stage.form}, prepared" if is_prepared else stage.form
        counts[f"chain: {kind}"] += values
        if stage.clamp != (-128, 127):
            counts["chain: narrow clamp"] += values
        if isinstance(stage.numbers.get("shift"), str):
            counts["chain: numbers as arguments"] += values
    loads = [values if stride else inner_loops for stride in inner.strides[:-1]]
    return Work(counts, _flash_reads(chain, loads))


def _one_at_a_time(chain: Elementwise) -> Work:
    """The work of the portable code, which has TFLite's own arithmetic too."""
    values = chain.layer.output.size
    counts = Counter[str]()
    for stage in chain.stages:
        is_general = stage.form not in _FORMS
        counts[f"plain chain: {stage.form if is_general else 'short form'}"] += values
        if stage.clamp != (-128, 127):
            counts["chain: narrow clamp"] += values
    return Work(counts, _flash_reads(chain, [values] * len(chain.tensors)))


def _flash_reads(chain: Elementwise, loads: list[int]) -> tuple[Scan | TableReads, ...]:
    """`loads` says how often each of the chain's tensors is read."""
    reads: list[Scan | TableReads] = []
    for tensor, count in zip(chain.tensors, loads, strict=True):
        if tensor.data is not None:
            reads.append(Scan(tensor.size, count / tensor.size, load_bytes=1))
    tables = sum(stage.form == "lookup" for stage in chain.stages)
    if tables:
        reads.append(TableReads(tables * _TABLE_BYTES, tables * chain.layer.output.size))
    return tuple(reads)
