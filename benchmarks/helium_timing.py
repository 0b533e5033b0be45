"""What each instruction asks of a Cortex-M55's pipeline, with all memory tightly coupled.

The pipes, the latencies and the pairs follow LLVM's scheduling model of the core. It has no figures
for how long a gather, a transfer of several registers or a divide holds the core up, so those are
assumed. They are the rules under which the peers' `m55_cycles` were measured: change none alone.

The library runs on QEMU's `mps3-an547`, and a plugin passes each instruction through a model of the
core's in-order pipeline:

- One instruction starts in each cycle, once its operands are ready. Two 16-bit ones start together
  if one is a move, an extend, an add or subtract of a constant, `IT`, `NOP` or a branch.
- A vector instruction holds the memory, integer or multiply pipe for two cycles. The next overlaps
  it only on another pipe. Scalar loads and stores use the memory pipe too.
- A taken branch adds 2 cycles. `LE` takes 3 on a loop's first pass, 1 on leaving, and none between.
  This is assumed.
- A gather or scatter moves two elements in a cycle, and `LDM` or `STM` two words. A divide takes 7
  cycles. This is assumed.
- An unaligned access holds the memory pipe twice as long. A vector counts as aligned on any word.
  The profile shows these cycles as `alignment`. This is assumed.

Caches, wait states, bank conflicts and stalls between a store and a load are left out. On
convolutional models, these rules are within about 15% of the few counts that have been published
for real boards.

Dense layers suffer most from slow flash, since they use each weight once. With its weights there,
`ad` took 3.7 times the modelled cycles on a real Cortex-M85.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

#: The pipeline follows r0 to r15 by their numbers, and q0 to q7 from this one on.
FIRST_VECTOR = 16
#: How many of the registers with each letter lie in one vector register.
_PARTS_OF_A_VECTOR = {"q": 1, "d": 2, "s": 4}
_NAMED_REGISTERS = {"sp": 13, "lr": 14, "pc": 15}
_CONDITION = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"

#: A vector has 128 bits, and a pipe works on half of them in each cycle.
_VECTOR_BITS = 128
_VECTOR_CYCLES = 2
_ELEMENTS_GATHERED_A_CYCLE = 2
_WORDS_MOVED_A_CYCLE = 2
_DIVIDE_CYCLES = 7


class Pipe(IntEnum):
    NONE = 0
    MEMORY = 1
    INTEGER = 2
    #: It does the floating-point work too.
    MULTIPLY = 3


@dataclass(frozen=True, kw_only=True)
class Timing:
    pipe: Pipe = Pipe.NONE
    #: The cycles until the next instruction may start, the pipe is free, and the results are ready.
    issue_cycles: int = 1
    pipe_cycles: int = 1
    latency: int = 1
    #: It waits for the `inputs`, and longer for a gather's `offsets`.
    inputs: Sequence[int] = ()
    offsets: Sequence[int] = ()
    results: Sequence[int] = ()
    #: An access takes twice as long if its address is no multiple of this.
    alignment: int = 1
    #: Whether, in 16 bits, it can start together with any other 16-bit instruction.
    pairs: bool = False


def _starting_with(*stems: str) -> re.Pattern[str]:
    return re.compile("|".join(stems))


_CALL = re.compile(rf"blx?{_CONDITION}$")
_WITHOUT_RESULT = _starting_with(
    *("v?st", "v?push", "v?cmp", "cmn", "tst", "teq", "vpt", "vctp"),
    *("dls", "wls", "cbz", "cbnz", "tbb", "tbh", rf"(b|bl|bx|blx){_CONDITION}(\.w)?$"),
)
_LONG_SHIFT = rf"(asr|lsl|lsr|[su]q?r?sh[lr])l{_CONDITION}$"
_WITH_TWO_RESULTS = _starting_with(
    "ldrd", "[su]mull", "[su]mlal", "smlsl", "umaal", _LONG_SHIFT, "vaddlv", "vr?ml[as]l"
)
#: Multiplies, the DSP extension's arithmetic, saturation, bit fields and the wider shifts.
_SCALAR_OF_TWO_CYCLES = _starting_with(
    *("mul", "mla", "mls", "[su]mu", "[su]ml", "smm", "umaal", "usad"),
    *("q", "[su][hq]?(add|sub|asx|sax)", "[su]sat", "[su]bfx", "[su]xta"),
    *(_LONG_SHIFT, "[su]q?r?sh"),
)
_PAIRING = _starting_with("mov", "[su]xt[bh]", "it", "nop", f"b{_CONDITION}$")

#: They sum a vector's lanes into core registers.
_REDUCTION = _starting_with("vaddl?v", "vr?ml[as]l?(da)?v", "vrml[as]ldavh")
#: The pipe and latency of other vector instructions. The rest have the integer pipe and 1.
_VECTOR_KINDS = (
    (_starting_with("vq?r?d?mul", "vq?r?d?ml[as]", "vfm[as]"), Pipe.MULTIPLY, 2),
    (_starting_with("vcmul", "vcmla", "vcvt", "vrint"), Pipe.MULTIPLY, 2),
    (_starting_with("vcmp", "vpt", r"\w+\.f"), Pipe.MULTIPLY, 1),
    (_starting_with("vmaxa?v", "vmina?v"), Pipe.INTEGER, 4),
    (_starting_with("vq?movu?n", "vq?r?shru?n", "vabav"), Pipe.INTEGER, 3),
    (_starting_with("vqshl", "vq?rshl", "vrshr", "vadc", "vsbc"), Pipe.INTEGER, 2),
)


def is_call(mnemonic: str) -> bool:
    return bool(_CALL.match(mnemonic))


def _registers(text: str) -> list[int]:
    numbers = []
    for word in re.findall(r"\w+", text):
        if word in _NAMED_REGISTERS:
            numbers.append(_NAMED_REGISTERS[word])
        elif re.fullmatch(r"r\d+", word):
            numbers.append(int(word[1:]))
        elif re.fullmatch(r"[qds]\d+", word):
            numbers.append(FIRST_VECTOR + int(word[1:]) // _PARTS_OF_A_VECTOR[word[0]])
    return numbers


def _between(text: str, opening: str, closing: str) -> str:
    return text.partition(opening)[2].partition(closing)[0]


def _blocking(timing: Timing, pipe: Pipe, cycles: int, latency: int) -> Timing:
    """No other instruction starts during its `cycles`."""
    return replace(timing, pipe=pipe, issue_cycles=cycles, pipe_cycles=cycles, latency=latency)


def _vector_access(timing: Timing, mnemonic: str, operands: str) -> Timing:
    timing = replace(timing, pipe=Pipe.MEMORY, pipe_cycles=_VECTOR_CYCLES)
    if mnemonic.startswith("vld"):
        timing = replace(timing, results=_registers(operands.partition("[")[0]))
    address = _registers(_between(operands, "[", "]"))
    offsets = [register for register in address if register >= FIRST_VECTOR]
    if not offsets:
        return replace(timing, alignment=4)
    lane_bits = int(mnemonic.partition(".")[2].lstrip("suif"))
    cycles = max(_VECTOR_BITS // lane_bits // _ELEMENTS_GATHERED_A_CYCLE, _VECTOR_CYCLES)
    # As with any vector instruction, the next one overlaps its last cycle.
    return replace(
        timing, offsets=offsets, issue_cycles=cycles - 1, pipe_cycles=cycles, latency=cycles
    )


def _vector_arithmetic(timing: Timing, mnemonic: str, operands: str) -> Timing:
    timing = replace(timing, pipe=Pipe.INTEGER, pipe_cycles=_VECTOR_CYCLES)
    if mnemonic.startswith("vmov") and "[" in operands:
        # It moves one or two lanes. The first half of its operands are where they go.
        results = timing.inputs[: len(timing.inputs) // 2]
        pipe = Pipe.INTEGER if results[0] >= FIRST_VECTOR else Pipe.MULTIPLY
        return replace(timing, pipe=pipe, results=results)
    if mnemonic.startswith("vmov") and "#" in operands:
        return replace(timing, pipe=Pipe.MULTIPLY, latency=2)
    if _REDUCTION.match(mnemonic):
        # It need not wait for its sum, which comes straight from the reduction before.
        inputs = timing.inputs[len(timing.results) :]
        return replace(timing, pipe=Pipe.MULTIPLY, latency=3, inputs=inputs)
    for pattern, pipe, latency in _VECTOR_KINDS:
        if pattern.match(mnemonic):
            return replace(timing, pipe=pipe, latency=latency)
    return timing


def _access_of_several(timing: Timing, mnemonic: str, operands: str) -> Timing:
    listed = _between(operands, "{", "}")
    registers = _registers(listed)
    words = 2 * len(registers) if listed.startswith("d") else len(registers)
    cycles = (words + _WORDS_MOVED_A_CYCLE - 1) // _WORDS_MOVED_A_CYCLE
    loads = mnemonic.removeprefix("v").startswith(("ldm", "pop"))
    timing = replace(timing, results=registers if loads else ())
    return _blocking(timing, Pipe.MEMORY, cycles, cycles + 1)


def _scalar_access(timing: Timing, mnemonic: str) -> Timing:
    width = re.fullmatch(rf"(ldr|str)s?(?P<letter>[bh]){_CONDITION}(\.w)?", mnemonic)
    alignment = {"b": 1, "h": 2}[width["letter"]] if width else 4
    return replace(timing, pipe=Pipe.MEMORY, latency=2, alignment=alignment)


def _floating_point(timing: Timing, mnemonic: str) -> Timing:
    is_double = "f64" in mnemonic
    if mnemonic.startswith(("vdiv", "vsqrt")):
        cycles = 29 if is_double else 15
        return _blocking(timing, Pipe.MULTIPLY, cycles, cycles)
    if is_double and not mnemonic.startswith(("vmov", "vabs", "vneg", "vcmp", "vsel", "vcvt")):
        return _blocking(timing, Pipe.MULTIPLY, 20, 21)
    return replace(timing, pipe=Pipe.MULTIPLY, latency=2)


def _scalar_arithmetic(timing: Timing, mnemonic: str, operands: str) -> Timing:
    if mnemonic.startswith(("sdiv", "udiv")):
        return _blocking(timing, Pipe.NONE, _DIVIDE_CYCLES, _DIVIDE_CYCLES)
    shifts_an_operand = re.search(r"\b(lsl|lsr|asr|ror)\b", operands)
    if shifts_an_operand or _SCALAR_OF_TWO_CYCLES.match(mnemonic):
        return replace(timing, latency=2)
    adds_a_number = mnemonic.startswith(("add", "sub")) and "#" in operands and "sp" not in operands
    return replace(timing, pairs=adds_a_number or bool(_PAIRING.match(mnemonic)))


def timing_of(mnemonic: str, operands: str) -> Timing:
    """The instruction is spelt as llvm-objdump spells it."""
    registers = _registers(operands)
    if _WITHOUT_RESULT.match(mnemonic):
        results = []
    else:
        results = registers[:2] if _WITH_TWO_RESULTS.match(mnemonic) else registers[:1]
    # Results arrive in order, so it also waits for the registers that it only writes.
    timing = Timing(inputs=registers, results=results)

    if re.search(r"\bq\d", operands):
        if mnemonic.startswith(("vld", "vst")):
            return _vector_access(timing, mnemonic, operands)
        return _vector_arithmetic(timing, mnemonic, operands)
    stem = mnemonic.removeprefix("v")
    if stem.startswith(("ldm", "stm", "push", "pop")):
        return _access_of_several(timing, mnemonic, operands)
    if stem.startswith(("ldr", "str")):
        return _scalar_access(timing, mnemonic)
    if mnemonic.startswith("v") and not mnemonic.startswith(("vctp", "vpst", "vpnot")):
        return _floating_point(timing, mnemonic)
    return _scalar_arithmetic(timing, mnemonic, operands)
