"""The Cortex-M0 and M0+: the portable kernels, with their two inner loops in Thumb-1 assembly."""

from collections.abc import Collection

from tinykiln.engines.aot.backends.portable import Backend, FilterTuning
from tinykiln.engines.aot.kernels import AssemblyFunction


class Armv6mBackend(Backend):
    stack_slot_bytes = 4
    stack_frame_bytes = 384
    filter_tuning = FilterTuning(
        channel_group=2,
        paired_mac=3.45,
        single_mac=4.9,
        depthwise_mac=10,
        im2col=6,
        requantize=45,
        skips_negative_sums=True,
    )

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str:
        return "_m0.S"


BACKEND = Armv6mBackend
