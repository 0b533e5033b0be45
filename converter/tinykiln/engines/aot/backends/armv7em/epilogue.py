"""The instructions that requantize accumulators and store them, for each proved form."""

from tinykiln.engines.aot.backends.armv7em.assembler import Address, Instruction, Register, Shift
from tinykiln.engines.aot.kernels.requantize import RequantizeForm


def scale(
    form: RequantizeForm, total: Register, multiplier: Register, addend: Register
) -> list[Instruction]:
    """Multiplies an accumulator in place. It must have been shifted left by `form.fraction`."""
    mnemonic = "smmlar" if form.rounds else "smmla"
    if not form.signed:
        return [Instruction(mnemonic, total, total, multiplier, addend)]
    # One less for a negative sum sends its ties away from zero.
    product = Register()
    return [
        Instruction(mnemonic, product, total, multiplier, addend),
        Instruction("add", total, product, total, Shift("asr", 31)),
    ]


def store(
    form: RequantizeForm, total: Register, shift: Register | None, to: Address
) -> list[Instruction]:
    """Shifts, clamps and stores what `scale` left. `shift` is needed if the form has none."""
    instructions = [Instruction("asr", total, total, shift)] if shift else []
    pending = [Shift("asr", form.shift)] if form.shift else []
    # Saturating clamps only at 0 or -128 and at 127, so other limits are moved there and back.
    headroom = 127 - form.high
    if form.narrowed:
        instructions.append(Instruction("usat", total, 8, total, *pending))
        lift = form.low + headroom
        instructions.append(Instruction("subw" if lift < 0 else "addw", total, total, abs(lift)))
        pending = []
    instructions.append(Instruction("ssat", total, 8, total, *pending))
    if headroom:
        instructions.append(Instruction("subw", total, total, headroom))
    return [*instructions, Instruction("strb", total, to)]


def describe_scales(form: RequantizeForm) -> str:
    """The words that the epilogue reads, for a comment."""
    return "multiplier, addend and shift" if form.shift is None else "multiplier and addend"
