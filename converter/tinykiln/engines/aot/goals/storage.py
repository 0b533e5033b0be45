"""Which of the variants that have packed weights each goal lets the planner see."""

from dataclasses import replace
from typing import Literal

from tinykiln.engines.aot.kernels import Kernel, KernelVariant
from tinykiln.optimization import Goal

#: How far the planner may depart from the way that the model's file stores its weights.
#:
#: - "kept": a layer that has int4 weights keeps them in four bits, and others keep their bytes.
#: - "widened": int4 weights may take a byte each too, which can be quicker or need less scratch.
#: - "any": any weights may be packed in any way that suits them.
Freedom = Literal["kept", "widened", "any"]

FREEDOM_OF_GOAL: dict[Goal, Freedom] = {
    "balanced": "kept",
    "speed": "widened",
    "ram": "widened",
    "flash": "any",
}


def is_last_resort(kernel: Kernel, variant: KernelVariant) -> bool:
    """Whether the variant saves flash by packing the weights further than the model's file does."""
    if variant.external:
        return False
    return variant.storage is not None and variant not in kernel.int4_variants


def with_freedom(kernel: Kernel, freedom: Freedom) -> Kernel:
    """The kernel with all the variants that the planner may choose from."""
    packed = kernel.int4_variants
    if freedom == "any":
        packed += kernel.last_resorts()
    if not packed:
        return kernel
    if freedom == "kept" and kernel.stays_packed:
        return replace(kernel, variants=packed)
    return replace(kernel, variants=kernel.variants + packed)
