"""A blueprint as the int8 graph that converting it would give, with random constants.

The constants are drawn from ranges that are usual in converted models, so that the compiler
chooses the same kernels as it would for those.

The graph computes nothing useful, but the gate measures it like any other, and making it takes
milliseconds where TensorFlow takes tens of seconds.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinykiln.apps.zoo.blueprint import LEAK, Blueprint, NetworkBlock, Shape
from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Graph, Node, Tensor

#: A scale and a zero point.
_Quantization = tuple[float, int]

_INT8 = np.dtype(np.int8)
_INT32 = np.dtype(np.int32)
#: TFLite fixes this for the output of a softmax or a sigmoid.
_PROBABILITY = (1 / 256, -128)
#: The blocks that only move values, so that their inputs and output share a scale.
_MOVES = (
    "max_pool",
    "average_pool",
    "flatten",
    "reshape",
    "dropout",
    "concatenate",
    "second_half",
    "upsample",
)


def mock_up(blueprint: Blueprint, record: Record | None = None) -> Graph:
    """With a `record`, the gate counts the front end or the scaling that it names too."""
    maker = _NodeMaker()
    image = blueprint.blocks[0]
    quantizations: dict[NetworkBlock, _Quantization] = {}
    for group in _sharing(blueprint.blocks):
        sources = [block for block in group if block.kind not in _MOVES]
        unsigned = all(block.activation == "relu" or block is image for block in sources)
        quantizations |= dict.fromkeys(group, maker.quantization(unsigned))
    tensors = {image: _tensor(image.name, (1, *image.shape), quantizations[image])}
    for block in blueprint.blocks[1:]:
        inputs = [tensors[each] for each in block.inputs]
        tensors[block] = maker.block(block, inputs, quantizations[block])
    outputs = {block.name: tensors[block] for block in blueprint.outputs}
    metadata = {Record.KEY: record.encode()} if record else {}
    return Graph(tuple(maker.nodes), {image.name: tensors[image]}, outputs, b"", metadata)


def _sharing(blocks: Iterable[NetworkBlock]) -> list[set[NetworkBlock]]:
    """Groups the blocks whose outputs must have one quantization."""
    groups: list[set[NetworkBlock]] = []
    for block in blocks:
        group = {block}
        if block.kind in _MOVES:
            for joined in [each for each in groups if not each.isdisjoint(block.inputs)]:
                groups.remove(joined)
                group |= joined
        groups.append(group)
    return groups


def _tensor(name: str, shape: Shape, quantization: _Quantization, **fields: Any) -> Tensor:
    scale, zero_point = quantization
    return Tensor(name, shape, _INT8, np.array([scale], "f"), np.array([zero_point]), **fields)


def _integers(values: Any) -> Tensor:
    return Tensor("constant", np.shape(values), _INT32, data=np.asarray(values, _INT32))


class _NodeMaker:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._random = np.random.default_rng(0)

    def quantization(self, unsigned: bool = False) -> _Quantization:
        zero_point = -128 if unsigned else int(self._random.integers(-20, 20))
        return self._random.uniform(0.03, 0.06), zero_point

    def block(self, block: NetworkBlock, inputs: list[Tensor], result: _Quantization) -> Tensor:
        """The converter folds a normalization into the filter before it, and fuses a ReLU."""
        x = inputs[0]
        channels = block.channels
        fused = block.activation in ("relu", None)
        options: dict[str, Any] = {
            "fused_activation_function": "RELU" if block.activation == "relu" else "NONE",
            "padding": block.padding.upper(),
            **dict(zip(("stride_h", "stride_w"), block.stride, strict=True)),
            **dict(zip(("filter_height", "filter_width"), block.kernel, strict=True)),
            "dilation_h_factor": block.dilation,
        }
        kernel = block.kernel
        constants: list[Tensor] = []
        match block.kind:
            case "conv":
                kind = "CONV_2D"
                constants = self._filter(block, (channels, *kernel, x.shape[-1]), 0)
            case "depthwise":
                kind = "DEPTHWISE_CONV_2D"
                constants = self._filter(block, (1, *kernel, channels), 3)
                options["depth_multiplier"] = 1
            case "dense":
                kind = "FULLY_CONNECTED"
                constants = self._filter(block, (channels, x.shape[-1]), 0)
            case "identity" if block.norm:
                gains = [x, self._per_channel(channels)]
                inputs = [self._node("MUL", block, gains, self.quantization())]
                kind = "ADD"
                constants = [self._per_channel(channels)]
            case "identity":
                kind = "RELU"
            case "max_pool" | "average_pool":
                kind = f"{block.kind.upper()}_2D"
            case "global_pool":
                kind = "MEAN"
                constants = [_integers([1, 2])]
            case "flatten" | "reshape":
                kind = "RESHAPE"
                constants = [_integers([1, *block.shape])]
            case "add":
                kind = "ADD"
            case "concatenate":
                kind = "CONCATENATION"
                options["axis"] = -1
            case "second_half":
                begin = [0, 0, 0, channels]
                strides = [1, 1, 1, 1]
                kind = "STRIDED_SLICE"
                constants = [_integers(begin), _integers(x.shape), _integers(strides)]
            case "upsample":
                kind = "RESIZE_NEAREST_NEIGHBOR"
                constants = [_integers(block.shape[:2])]
            case "input" | "dropout":
                return x
        x = self._node(
            kind, block, [*inputs, *constants], result if fused else self.quantization(), **options
        )
        if block.activation == "leaky_relu":
            return self._node("LEAKY_RELU", block, [x], result, alpha=LEAK)
        if fused:
            return x
        kind = "SOFTMAX" if block.activation == "softmax" else "LOGISTIC"
        return self._node(kind, block, [x], _PROBABILITY, beta=1.0)

    def _node(
        self,
        kind: str,
        block: NetworkBlock,
        inputs: Sequence[Tensor],
        out: _Quantization,
        **options: Any,
    ) -> Tensor:
        output = _tensor(block.name, (1, *block.shape), out, index=len(self.nodes))
        self.nodes.append(Node(kind, block.name, tuple(inputs), (output,), options))
        return output

    def _filter(self, block: NetworkBlock, shape: Shape, axis: int) -> list[Tensor]:
        """Its scales keep the outputs as wide as the inputs, so that no channel looks dead."""
        scales = self._random.uniform(0.5, 1, block.channels) / (64 * block.fan_in**0.5)
        zero_points = np.zeros(block.channels, np.int64)
        values = self._random.integers(-127, 128, shape, _INT8)
        weights = Tensor("weights", shape, _INT8, scales.astype("f"), zero_points, axis, values)
        return [weights, _integers(self._random.integers(-999, 999, block.channels))]

    def _per_channel(self, channels: int) -> Tensor:
        values = self._random.integers(0, 128, channels, _INT8)
        return _tensor(
            "constant", (channels,), (self._random.uniform(0.003, 0.005), -128), data=values
        )
