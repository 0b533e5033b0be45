"""The Cortex-M0 and M0+: the portable kernels, with their inner loops and depthwise in assembly."""

from collections import Counter
from collections.abc import Collection, Iterable

from tinykiln.engines.aot.backends.armv6m import depthwise
from tinykiln.engines.aot.backends.portable import Backend, FilterTuning
from tinykiln.engines.aot.backends.portable.elementwise import Elementwise
from tinykiln.engines.aot.backends.portable.tiles import is_depthwise
from tinykiln.engines.aot.kernels import AssemblyFunction, KernelVariant, work_variants
from tinykiln.engines.aot.kernels.formats import UnpackWork
from tinykiln.engines.aot.kernels.staging import UnpackTuning
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.model.layers import Conv, Depthwise, Work

_UNPACK_PRICES = UnpackWork(
    blocks=18,
    nibbles=2.5,
    lanes=27,
    gaps=14.8,
    values=7.9,
    bytes_of_values=0.4,
    lookups=9.9,
    in_lanes=2.3,
    in_runs=2.2,
    clearings=69,
    cleared=1.1,
)


class Armv6mBackend(Backend):
    signal_pace = 2.7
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
        general_requantize=110,
    )

    @property
    def unpack_tuning(self) -> UnpackTuning:
        return UnpackTuning(_UNPACK_PRICES)

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        yield from super().conv(layer, traversal, shares_weights)
        if is_depthwise(layer, traversal) and not shares_weights:
            yield from depthwise.variants(self.cpu, layer, traversal)

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from super().depthwise(layer, traversal)
        yield from depthwise.variants(self.cpu, layer, traversal)

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        """The portable kernel, whose 64-bit products cost far more here than its usual pace."""
        each_value = Counter(f"m0 chain: {stage.form}" for stage in chain.stages)
        each_value["m0 chain: value"] = 1
        if not chain.has_own_code:
            each_value["m0 chain: numbers as arguments"] = len(chain.stages)
        work = Work(each_value) * chain.layer.output.size
        return work_variants(self.cpu, chain.code, chain.height, chain.reads, work)

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str:
        return "_m0.S"

    def render(self, template: str, /, **values: object) -> str:
        return super().render(template, callers=_callers, **values)


def _callers(symbols: Symbols, *templates: str) -> list[str]:
    """The names of the layers whose kernels were made from these templates."""
    return [
        layer.name
        for definition in symbols.definitions.values()
        if definition.template in templates
        for layer in definition.users
    ]


BACKEND = Armv6mBackend
