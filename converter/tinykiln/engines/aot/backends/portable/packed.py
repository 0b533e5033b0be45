"""The filters in plain C, for weights that are packed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable import filters
from tinykiln.engines.aot.backends.portable.filters import SINGLE_CODE_BYTES, Batches, FilterTuning
from tinykiln.engines.aot.kernels import KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.formats import Blocks
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.staging import Stager, Staging
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Depthwise, Filter

#: The sizes of stage that are offered, in bytes. Smaller blocks pack less well, and take longer.
_STAGES = (512, 128, 32)
#: A layer is not cut into more blocks than this, unless even the largest stage does so.
_MOST_BLOCKS = 8192
#: `add_products` is quickest for a multiple of this many channels.
_PIECE_CHANNELS = 4
#: Starting on the products of one channel of a piece takes as long as making this many.
_PIECE_START_MACS = 4
#: A layer's weights are unpacked all at once only if they are at most this many.
_LARGEST_STAGED_LAYER = 16 * 1024


@dataclass(frozen=True)
class PackedFilters:
    """Offers the variants for one way of packing a layer."""

    cpu: Cpu
    tuning: FilterTuning
    stager: Stager
    #: The cycles that this CPU takes for each one that `tuning` counts: in the kernels that take
    #: their weights in pieces, and in the others.
    piece_pace: float = 1
    pace: float = 1

    def by_pixels(self, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
        """Each pixel unpacks all the weights, a small piece at a time."""
        weights = layer.weights.reshape(len(layer.weights), -1)
        stage_at = 0 if traversal.kind == "flat" else round_up(weights.shape[1], 4)
        patch = filters.patch_cycles(self.tuning, layer, traversal)
        epilogue = Epilogue.shared(layer)
        params = {"window": WindowGeometry.of(layer), "traversal": traversal, "stage_at": stage_at}
        layout = "By batch of output channels, then by piece of their inputs, then by channel."
        plain = Code(
            "conv_pieces",
            {**params, "epilogue": epilogue},
            epilogue.args,
            stack_slots=32,
            layouts={"weights": layout},
        )
        for stage in _stages(layer, weights.shape[1]):
            batches = Batches.of(len(weights), _PIECE_CHANNELS)
            pieces = _even_parts(weights.shape[1], stage // _PIECE_CHANNELS)
            staging = self.stager.staging(Blocks(_blocks(weights, batches, pieces)))
            pixel = self._pieces_cycles(layer, staging, batches) + patch * self.piece_pace
            cycles = pixel * traversal.pixels + staging.cycles(traversal.pixels)
            code = partial(staging.code, plain, batches=batches, pieces=pieces)
            flash = plain.constant_bytes
            yield from self._variants(staging, code, traversal, cycles, flash, stage_at)

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
        rows = layer.weights.reshape(len(layer.weights), traversal.height, -1).swapaxes(0, 1)
        epilogue = Epilogue.general(layer)
        layout = (
            "By row of the input, then by batch of outputs, then by piece of the row, then by "
            "output."
        )
        plain = Code(
            "dense_pieces",
            filters.dense_rows_params(layer, epilogue),
            epilogue.args,
            takes=("count", "row", "accumulators"),
            stack_slots=24,
            layouts={"weights": layout},
        )
        for stage in _stages(layer, layer.weights.size):
            pieces = _even_parts(rows.shape[2], stage // _PIECE_CHANNELS)
            channels = stage // pieces.size // _PIECE_CHANNELS * _PIECE_CHANNELS
            batches = Batches.of(rows.shape[1], channels)
            blocks = [block for row in rows for block in _blocks(row, batches, pieces)]
            staging = self.stager.staging(Blocks(blocks))
            cycles = self._pieces_cycles(layer, staging, batches) + staging.cycles(1)
            in_row = len(blocks) // len(rows)
            code = partial(
                staging.code, plain, blocks_to_a_start=in_row, batches=batches, pieces=pieces
            )
            flash = plain.constant_bytes + 4 * len(rows)
            yield from self._variants(staging, code, traversal, cycles, flash, stage_at=0)

    def by_pairs(self, layer: Conv, traversal: Traversal, shared: bool) -> Iterator[KernelVariant]:
        """Each pair of pixels unpacks a group of channels at a time, or each call unpacks all."""
        if traversal.pixels == 1:
            return
        plain = list(filters.paired_conv(self.cpu, self.tuning, layer, traversal, shared))
        yield from self._unpacked_first(layer, traversal, plain)

        group = self.tuning.channel_group
        even = filters.even_weights(layer)
        blocks = Blocks([even[channels] for channels in Batches.of(len(even), group).slices], run=2)
        staging = self.stager.staging(blocks)

        def code(variant: KernelVariant) -> Code:
            staged = replace(variant.code(), template="conv_pairs_staged")
            batches = Batches.of(layer.target.channels, group)
            return staging.code(staged, batches=batches, stage_at=variant.scratch)

        for variant in plain:
            pairs = filters.pair_count(traversal, variant.band)
            yield replace(
                self._restaged(layer, variant, staging, pairs, partial(code, variant)),
                method=f"{variant.method}, unpacked for each pair",
            )

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterator[KernelVariant]:
        plain = list(filters.depthwise(self.cpu, self.tuning, layer, traversal))
        return self._unpacked_first(layer, traversal, plain)

    def _unpacked_first(
        self, layer: Filter, traversal: Traversal, variants: Iterable[KernelVariant]
    ) -> Iterator[KernelVariant]:
        """Variants that read plain weights, each made to start by unpacking all of its own."""
        if layer.weights.size > _LARGEST_STAGED_LAYER:
            return
        stagings: dict[Callable[[], Code], tuple[Code, Staging]] = {}
        for variant in variants:
            if variant.code not in stagings:
                code = variant.code()
                weights = code.args["weights"]
                assert not isinstance(weights, int)
                stagings[variant.code] = code, self.stager.staging(Blocks([weights.reshape(1, -1)]))
            plain, staging = stagings[variant.code]
            calls = divide_up(traversal.height, variant.band)
            wrapped = partial(_wrapped, plain, staging, variant.scratch)
            staged = self._restaged(layer, variant, staging, calls, wrapped)
            yield replace(
                staged,
                method=f"{variant.method}, unpacked for each call",
                scratch=staged.scratch + round_up(_padding_bytes(plain), 4),
            )

    def _restaged(
        self,
        layer: Filter,
        plain: KernelVariant,
        staging: Staging,
        passes: int,
        code: Callable[[], Code],
    ) -> KernelVariant:
        return replace(
            plain,
            cycles=round(plain.cycles * self.pace + staging.cycles(passes)),
            scratch=plain.scratch + staging.stage_bytes,
            flash=plain.flash - layer.weights.size + staging.flash,
            code=code,
            storage=staging.storage,
        )

    def _pieces_cycles(self, layer: Conv, staging: Staging, batches: Batches) -> float:
        """The products of one pixel, and its epilogue."""
        starts = staging.packed.work.blocks * batches.size * _PIECE_START_MACS
        products = (layer.weights.size + starts) * self.tuning.single_mac
        return (products + layer.target.channels * self.tuning.general_requantize) * self.piece_pace

    def _variants(
        self,
        staging: Staging,
        code: Callable[[], Code],
        traversal: Traversal,
        cycles: float,
        constant_bytes: int,
        stage_at: int,
    ) -> Iterator[KernelVariant]:
        variants = timed_variants(
            self.cpu,
            code,
            traversal.height,
            traversal.reads,
            method=f"C, unpacked {staging.packed.stage_bytes} weights at a time",
            cycles=cycles,
            flash=staging.flash + constant_bytes + SINGLE_CODE_BYTES,
            scratch=stage_at + staging.stage_bytes,
        )
        return (replace(variant, storage=staging.storage) for variant in variants)


def _stages(layer: Conv, inputs: int) -> Iterator[int]:
    """Leaves out those that give too many blocks, and those that the next smaller one matches."""
    stages = [each for each in _STAGES if layer.weights.size // each <= _MOST_BLOCKS]
    stages = stages or [_STAGES[0]]
    for stage, smaller in zip(stages, [*stages[1:], 0], strict=True):
        if inputs * _PIECE_CHANNELS > smaller:
            yield stage


def _even_parts(total: int, most: int) -> Batches:
    """As few parts as can be, of about one size. All but the last are a multiple of 8."""
    return Batches.of(total, round_up(divide_up(total, divide_up(total, most)), 8))


def _blocks(weights: Array, batches: Batches, pieces: Batches) -> list[Array]:
    columns = pieces.slices
    return [weights[channels, inputs] for channels in batches.slices for inputs in columns]


def _padding_bytes(plain: Code) -> int:
    padding = plain.args.get("padding", 0)
    return 0 if isinstance(padding, int) else padding.size


def _wrapped(plain: Code, staging: Staging, stage_at: int) -> Code:
    """The padding goes to the scratch too, since on an AVR no pointer reaches both memories."""
    args = {name: value for name, value in plain.args.items() if name != "padding"}
    return staging.code(
        replace(plain, template="unpacked_first", args=args),
        inner=f"kernels/{plain.template}.c.j2",
        stage_at=stage_at,
        stage_bytes=staging.stage_bytes,
        weight_count=staging.packed.blocks.values.size,
        padding_bytes=_padding_bytes(plain),
    )
