"""Builds int8 `.tflite` files with seeded random weights.

    b = Builder(seed=1)
    x = b.input((1, 9, 9, 3))
    x = b.conv(x, 8, size=3, stride=2, activation="RELU")
    model = b.build(b.softmax(b.dense(b.flatten(x), 4)))

Each method gives its output tensor. Unless `quantization=(scale, zero_point)` is passed, that is
calibrated on a random sample, so that values spread over the int8 range and seldom saturate.
"""

import math
from dataclasses import replace

import numpy as np

from tests.support.flatbuffer import serialize
from tinykiln.model.graph import Node, Tensor
from tinykiln.model.operators.base import OPERATORS


def random_values(rng, tensor):
    """Anywhere in an integer tensor's range, or around the range that a float one expects."""
    if tensor.dtype.kind == "f":
        return rng.normal(0, 2, tensor.shape).astype(tensor.dtype)
    bounds = np.iinfo(tensor.dtype)
    return rng.integers(bounds.min, bounds.max, tensor.shape, tensor.dtype, endpoint=True)


def random_inputs(graph, count=2, seed=0):
    """`count` samples, each a list of arrays in the order of the graph's inputs."""
    rng = np.random.default_rng(seed)
    return [[random_values(rng, tensor) for tensor in graph.inputs.values()] for _ in range(count)]


def quantization_of(tensor):
    return (tensor.scale, tensor.zero_point) if len(tensor.scales) else ()


def _pair(value):
    return (value, value) if np.isscalar(value) else tuple(value)


def _quantized(tensor, quantization):
    if not quantization:
        return tensor
    scales = np.atleast_1d(np.asarray(quantization[0], np.float32))
    zero_points = np.full(len(scales), quantization[1], np.int64)
    return replace(tensor, scales=scales, zero_points=zero_points)


class Builder:
    """`extreme` is the chance that each choice of weights, bias or quantization is a harsh one.

    While `int4` is set, layers get int4 weights.
    """

    def __init__(self, seed=0, extreme=0.0, int4=False):
        self.int4 = int4
        self.rng = np.random.default_rng(seed)
        self.extreme = extreme
        self.inputs, self.nodes, self.initializer = [], [], []
        self._sample = {}

    def build(self, *outputs):
        """The file's bytes. Its output is the last layer's, unless others are given."""
        outputs = outputs or self.nodes[-1].outputs
        return serialize(self.nodes, self.inputs, outputs, self.initializer)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def harsh(self):
        return self.rng.random() < self.extreme

    def random_quantization(self):
        zero_point = self.pick([-128, 0, 127]) if self.harsh() else self.rng.integers(-128, 128)
        return 2 ** self.rng.uniform(-7, -3), int(zero_point)

    def tensor(self, shape, dtype=np.int8, quantization=None, name="tensor", **fields):
        """Integers of one or two bytes get a random quantization by default."""
        if quantization is None and np.dtype(dtype).itemsize <= 2:
            scale, zero_point = self.random_quantization()
            quantization = scale, zero_point + (128 if dtype == np.uint8 else 0)
        plain = Tensor(name, tuple(map(int, shape)), np.dtype(dtype), **fields)
        return _quantized(plain, quantization)

    def input(self, shape, dtype=np.int8, quantization=None, name=None):
        tensor = self.tensor(shape, dtype, quantization, name or f"input_{len(self.inputs)}")
        self.inputs.append(tensor)
        self._sample[tensor] = random_values(self.rng, tensor)
        return tensor

    def constant(self, data, dtype=np.int32, quantization=None, **fields):
        data = np.asarray(data, dtype)
        return self.tensor(data.shape, dtype, quantization, "constant", data=data, **fields)

    def random_constant(self, shape, quantization=None):
        return self.constant(self.rng.integers(-128, 128, shape), np.int8, quantization)

    def op(self, kind, inputs, shape=None, *, dtype=None, quantization=None, name=None, **options):
        """Any operator. A list of shapes gives a list of outputs.

        The output is shaped and typed like the first input by default. Options go by their
        names in the schema.
        """
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        shapes = shape if isinstance(shape, list) else [inputs[0].shape if shape is None else shape]
        dtype = dtype or inputs[0].dtype
        outputs = tuple(self.tensor(s, dtype, quantization, f"model/{name}/op") for s in shapes)
        node = Node(kind, name, tuple(inputs), outputs, options)
        if quantization is None and dtype == np.int8 and len(outputs) == 1:
            node = self._calibrated(node)
        self._sample.update(zip(node.outputs, self._run(node), strict=True))
        self.nodes.append(node)
        return list(node.outputs) if isinstance(shape, list) else node.outputs[0]

    def move(self, kind, inputs, shape, like=None, **options):
        """An operator whose output is typed and quantized like its first input, or `like`."""
        like = like or inputs[0]
        quantization = quantization_of(like)
        return self.op(kind, inputs, shape, dtype=like.dtype, quantization=quantization, **options)

    def _run(self, node):
        """Zeros for a node that is to be refused, so that tests can build those too."""
        op = OPERATORS[node.kind](node) if node.kind in OPERATORS else None
        if op is None or op.fault():
            return [np.zeros(tensor.shape, tensor.dtype) for tensor in node.outputs]
        return op.run([self._value(tensor) for tensor in op.sources])

    def _value(self, tensor):
        if tensor.data is not None:
            return tensor.data
        return self._sample.get(tensor, np.zeros(tensor.shape, tensor.dtype)).copy()

    def _calibrated(self, node):
        def at(scale, zero_point):
            return replace(node, outputs=(_quantized(node.outputs[0], (scale, zero_point)),))

        scale, low, high = 2.0**-4, -1, 1
        for _ in range(6):
            (values,) = self._run(at(scale, 0))
            low, high = min(int(values.min()), 0), max(int(values.max()), 0)
            if low == -128 or high == 127:
                scale *= 12
            elif 0 < high - low < 16:
                scale /= 7
            else:
                break
        span = max(high - low, 16)
        scale *= span / 255 * self.rng.uniform(0.9, 1.2)
        zero_point = round(-128 - 255 * low / span)
        if self.harsh():
            scale, zero_point = scale * 2 ** self.rng.uniform(-6, 4), self.pick([-128, 0, 127])
        # Limits keep a long chain of layers within what every operator accepts.
        largest = max((t.scale for t in node.inputs if t and t.dtype == np.int8), default=0)
        return at(np.clip(max(scale, largest / 2**12), 2**-14, 4), zero_point)

    def parameters(self, x, shape, axis=0, *, per_channel=True, bias=True, weights=None):
        """Constant weights of `shape` for a layer on `x`, and its bias or None."""
        channels = shape[axis]
        depth = math.prod(shape) // channels
        drawn = weights is None
        if drawn:
            weights = self.rng.integers(-127, 128, shape)
            if self.harsh():
                weights = self.rng.choice(self.pick([[-128, 127], [-128], [127], [0, 0, 1]]), shape)
        scales = 2 ** self.rng.uniform(-1, 0, channels if per_channel else 1) / 64 / depth**0.5
        if self.harsh():
            scales *= 2.0 ** self.rng.choice([-30, -12, 0, 0, 6], len(scales))
        if self.int4 and drawn:
            weights, scales = weights >> 4, scales * 16
        fields = {"quantized_axis": axis, "is_int4": self.int4}
        constant = self.constant(weights, np.int8, (scales, 0), **fields)
        if bias is False:
            return constant, None
        if bias is True:
            reach = self.pick([0, 2**20, 2**29]) if self.harsh() else int(4000 * depth**0.5)
            bias = self.rng.integers(-reach, reach + 1, channels)
        return constant, self.constant(bias, np.int32, (constant.scales * x.scales[0], 0))

    def _sliding(self, x, size, stride, dilation, padding, activation):
        """The output's batch, height and width, and the options that all windows have."""
        dimensions = zip(x.shape[1:3], _pair(size), _pair(stride), _pair(dilation), strict=True)
        counts = [
            len(range(0, length if padding == "SAME" else length - (k - 1) * d, s))
            for length, k, s, d in dimensions
        ]
        options = dict(zip(["stride_h", "stride_w"], _pair(stride), strict=True))
        if dilation != 1:
            options["dilation_h_factor"], options["dilation_w_factor"] = _pair(dilation)
        options.update(padding=padding, fused_activation_function=activation)
        return (x.shape[0], *counts), options

    def conv(
        self, x, channels, size=3, stride=1, dilation=1, padding="SAME", activation="NONE",
        *, groups=1, per_channel=True, bias=True, weights=None, **rest,
    ):  # fmt: skip
        shape = (channels, *_pair(size), x.shape[3] // groups)
        constants = self.parameters(x, shape, per_channel=per_channel, bias=bias, weights=weights)
        image, options = self._sliding(x, size, stride, dilation, padding, activation)
        return self.op(
            "CONV_2D", [x, *filter(None, constants)], (*image, channels), **options, **rest
        )

    def depthwise(
        self, x, size=3, stride=1, dilation=1, padding="SAME", activation="NONE",
        *, multiplier=1, per_channel=True, bias=True, weights=None, **rest,
    ):  # fmt: skip
        shape = (1, *_pair(size), x.shape[3] * multiplier)
        constants = self.parameters(
            x, shape, 3, per_channel=per_channel, bias=bias, weights=weights
        )
        image, options = self._sliding(x, size, stride, dilation, padding, activation)
        options.update(rest, depth_multiplier=multiplier)
        return self.op(
            "DEPTHWISE_CONV_2D", [x, *filter(None, constants)], (*image, shape[3]), **options
        )

    def dense(
        self, x, units, activation="NONE", *, per_channel=True, bias=True, weights=None, **rest
    ):
        """On the last dimension."""
        shape = (units, x.shape[-1])
        constants = self.parameters(x, shape, per_channel=per_channel, bias=bias, weights=weights)
        options = {"fused_activation_function": activation, "keep_num_dims": True, **rest}
        return self.op("FULLY_CONNECTED", [x, *constants], (*x.shape[:-1], units), **options)

    def pool(self, x, kind="max", size=2, stride=None, padding="VALID", activation="NONE"):
        """`kind` is "max" or "average"."""
        image, options = self._sliding(x, size, stride or size, 1, padding, activation)
        options["filter_height"], options["filter_width"] = _pair(size)
        return self.move(f"{kind.upper()}_POOL_2D", [x], (*image, x.shape[3]), **options)

    def binary(self, kind, a, b, activation=None, **rest):
        if activation:
            rest["fused_activation_function"] = activation
        return self.op(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), **rest)

    def add(self, a, b, activation="NONE", **rest):
        return self.binary("ADD", a, b, activation, **rest)

    def mul(self, a, b, activation="NONE", **rest):
        return self.binary("MUL", a, b, activation, **rest)

    def pad(self, x, margins, fill=None):
        """`margins` has a pair for each dimension."""
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, margins, strict=True))
        if fill is None:
            return self.move("PAD", [x, self.constant(margins)], shape)
        value = self.constant([fill], np.int8, quantization_of(x))
        return self.move("PADV2", [x, self.constant(margins), value], shape)

    def concatenate(self, parts, axis=-1):
        """The parts must share one quantization."""
        shape = np.concatenate([np.empty(part.shape, bool) for part in parts], axis).shape
        return self.move("CONCATENATION", parts, shape, axis=axis)

    def reduce(self, kind, x, axes, keep_dims=False, **rest):
        shape = np.empty(x.shape, bool).any(tuple(axes), keepdims=keep_dims).shape
        method = self.op if kind in ("MEAN", "SUM") else self.move
        return method(kind, [x, self.constant(axes)], shape, keep_dims=keep_dims, **rest)

    def mean(self, x, axes=(1, 2), keep_dims=False, **rest):
        return self.reduce("MEAN", x, axes, keep_dims, **rest)

    def reshape(self, x, shape):
        shape = np.empty(x.shape, bool).reshape(shape).shape
        return self.move("RESHAPE", [x, self.constant(shape)], shape)

    def flatten(self, x):
        return self.reshape(x, (1, -1))

    def relu(self, x, **rest):
        return self.op("RELU", [x], **rest)

    def logistic(self, x):
        return self.op("LOGISTIC", [x], quantization=(1 / 256, -128))

    def tanh(self, x):
        return self.op("TANH", [x], quantization=(1 / 128, 0))

    def softmax(self, x, beta=1.0, dtype=np.int8):
        levels = 256 ** np.dtype(dtype).itemsize
        quantization = (1 / levels, -levels // 2)
        return self.op("SOFTMAX", [x], dtype=dtype, quantization=quantization, beta=beta)
