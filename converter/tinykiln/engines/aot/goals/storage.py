"""Which of the variants that have packed weights each goal lets the planner see.

A layer is left in bytes in these cases:

- It has fewer than 256 weights, or 128 if it is depthwise, for 4 bits.
- Indices or counts would save under 256 bytes, or under 15% of what it takes without them.
- The model fits its limit of RAM only without the scratch. The smallest kernels unpack 32 weights
  at a time.

The default plan keeps int4 tensors in 4 bits. It widens a depthwise layer to bytes only if packing
would make it over twice as slow on a Cortex-M4 or M7, or 1.3 times as slow elsewhere. `speed` and
`ram` may widen any. Other weights are packed only under `flash`, or to meet a limit on flash. Then
the layers that cost the fewest cycles for each byte saved are packed first.
"""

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
