"""The instructions for each `RequantizeForm` of requantization."""

from collections.abc import Sequence

from tinykiln.engines.aot.backends.armv7em.machine import Address, Op, Register
from tinykiln.engines.aot.kernels.requantize import RequantizeForm


def word_count(form: RequantizeForm) -> int:
    return 3 if form.shift is None else 2


def finish(
    form: RequantizeForm, scaled: Register, words: Sequence[Register], to: Address
) -> list[Op]:
    """Stores the byte for a sum that has been shifted left by `form.fraction`, and destroys it."""
    multiplier, addend = words[:2]
    value = Register() if form.signed else scaled
    ops = [Op("smmlar" if form.fraction == 1 else "smmla", value, scaled, multiplier, addend)]
    if form.signed:
        ops.append(Op("add", scaled, value, scaled, "asr #31"))
    if form.shift is None:
        ops.append(Op("asr", scaled, scaled, words[2]))
    shift = [f"asr #{form.shift}"] if form.shift else []
    headroom = 127 - form.high
    if form.narrowed:
        ops.append(Op("usat", scaled, 8, scaled, *shift))
        ops.append(Op("add", scaled, scaled, form.low + headroom))
        shift = []
    ops.append(Op("ssat", scaled, 8, scaled, *shift))
    if headroom:
        ops.append(Op("sub", scaled, scaled, headroom))
    return [*ops, Op("strb", scaled, to)]
