"""Steps of random models for the arithmetic that fewer networks use."""

import numpy as np

from tests.support.builder import quantization_of
from tests.support.steps import step
from tinykiln.model.graph import Node


@step
def grouped_conv(b, x):
    groups = b.pick([2, 2, 3, 13])
    x = b.conv(x, groups * b.between(1, 16 // groups), 1)
    channels = groups * b.between(1, 16 // groups)
    return b.conv(x, channels, groups=groups, **b.some_window(x), **b.some_parameters())


@step
def transposed_conv(b, x):
    padding = b.pick(["SAME", "VALID"])
    size, stride = ([b.pick(each) for _ in "yx"] for each in ([1, 2, 3, 3, 4, 5], [1, 2, 2, 3]))
    if b.chance():
        size, stride = size[:1] * 2, stride[:1] * 2
    image = [
        (length - 1) * s + (1 if padding == "SAME" else k) + b.pick([s - 1, b.between(0, s - 1)])
        for length, k, s in zip(x.shape[1:3], size, stride, strict=True)
    ]
    shape, options = (1, *image, b.some_channels()), b.some_parameters()
    activation = options.pop("activation")
    weights, bias = b.parameters(x, (shape[3], *size, x.shape[3]), **options)
    return b.op(
        "TRANSPOSE_CONV",
        [b.constant(shape), weights, x, *filter(None, [bias])],
        shape,
        dtype=np.int8,
        padding=padding,
        stride_h=stride[0],
        stride_w=stride[1],
        fused_activation_function=activation,
    )


@step
def other_activation(b, x):
    return b.pick(
        [
            lambda: b.move("RELU6", [x], x.shape),
            lambda: b.op("LEAKY_RELU", [x], alpha=b.pick([0.01, 0.2, 0.3, 2.5, -0.5])),
            lambda: b.op("HARD_SWISH", [x], quantization=(x.scale * b.rng.uniform(0.2, 1), -100)),
            lambda: b.op("ELU", [x]),
            lambda: b.op("ABS", [x]),
            lambda: b.op("QUANTIZE", [x]),
            lambda: b.op("RSQRT", [b.relu(x)], quantization=(0.004 / x.scale**0.5, -128)),
        ]
    )()


@step
def pairwise(b, x):
    kind, other = b.pick(["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"]), b.some_operand(x)
    operands = [x, other][:: 1 if kind == "PRELU" else b.pick([1, -1])]
    quantization = quantization_of(x) if kind.endswith("MUM") else None
    return b.binary(kind, *operands, quantization=quantization)


@step
def divide(b, x):
    top, bottom = [x, b.some_operand(x)][:: b.pick([1, -1])]
    scale = top.scale / bottom.scale / 2 ** b.rng.uniform(6.1, 10)
    if not 2**-14 <= scale <= 4:
        return x
    return b.binary("DIV", top, bottom, b.some_activation(), quantization=(scale, b.between(-9, 9)))


@step
def log_softmax(b, x):
    return b.op("LOG_SOFTMAX", [x], quantization=(1 / 16, 127)) if x.shape[3] < 4096 else x


@step
def reduce(b, x):
    x = b.some_rank(x)
    axes = b.rng.integers(-len(x.shape), len(x.shape), b.between(1, 3)) % len(x.shape)
    axes = [axis - len(x.shape) * b.chance() for axis in dict.fromkeys(axes.tolist())]
    return b.reduce(b.pick(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]), x, axes, b.chance())


@step
def locate(b, x):
    kind, axis = b.pick(["ARG_MAX", "ARG_MIN"]), b.between(-4, 3)
    shape = tuple(np.delete(x.shape, axis))
    b.edges.append(b.op(kind, [x, b.constant(axis)], shape, dtype=np.int32, output_type=2))
    return x


@step
def normalize(b, x):
    if x.shape[3] >= 2**15:
        return x
    return b.op(
        "L2_NORMALIZATION", [x], quantization=(1 / 128, 0), fused_activation_function="NONE"
    )


@step
def matmul(b, x):
    x = b.some_rank(x, (2, 3, 4, 4))
    adj_x, adj_y = b.chance(0.3), b.chance()
    rows, depth = x.shape[-2:][:: -1 if adj_x else 1]
    batch = b.pick(
        [x.shape[:-2], x.shape[:-2], (), (1,) * (len(x.shape) - 2), (2, 1)[4 - len(x.shape) :]]
    )
    if depth > 256 or (2 in batch and x.shape[0] > 2):
        return x
    columns = b.some_channels()
    shape = (*batch, *(depth, columns)[:: -1 if adj_y else 1])
    other = b.pick([b.input, b.input, b.random_constant, lambda s: b.random_constant(s, (0.01, 0))])
    shape_out = (*np.broadcast_shapes(x.shape[:-2], batch), rows, columns)
    return b.op("BATCH_MATMUL", [x, other(shape)], shape_out, adj_x=adj_x, adj_y=adj_y)


@step
def foreign_input(b, x):
    dtype, scale = b.pick([(np.float32, 2), (np.uint8, 0.02), (np.int16, 1e-4), (np.int32, 1e-9)])
    zero_point = b.between(0, 255) if dtype == np.uint8 else 0
    given = b.input(x.shape, dtype, () if dtype == np.float32 else (scale, zero_point))
    return b.add(x, b.op("QUANTIZE", [given], dtype=np.int8))


@step
def foreign_output(b, x):
    source = b.softmax(x, dtype=np.int16) if b.chance(0.3) and x.shape[3] < 512 else x
    dtype = b.pick([np.float32, np.int16, np.int32, np.uint8 if source is x else np.int8])
    if dtype == np.float32:
        b.edges.append(b.op("DEQUANTIZE", [source], dtype=dtype))
    else:
        zero_point = b.between(0, 127) if np.dtype(dtype).itemsize == 1 else 0
        quantization = source.scale * 2.0 ** b.pick([0, b.rng.uniform(-9, 2)]), zero_point
        b.edges.append(b.op("QUANTIZE", [source], dtype=dtype, quantization=quantization))
    return x


def _state(b, shape, dtype, quantization):
    return b.tensor(shape, dtype, quantization, "state", initial=np.zeros(shape, dtype))


@step
def lstm(b, x):
    _, height, width, channels = x.shape
    x = b.reshape(
        x, b.pick([(1, height, -1), (1, height, -1), (1, 1, -1), (height, width, channels)])
    )
    units, time_major = b.some_channels(), b.chance(0.2)
    states = (x.shape[time_major], units)
    hidden = _state(b, states, np.int8, (b.rng.uniform(0.004, 0.008), b.between(-20, 20)))
    cell = _state(b, states, np.int16, (2.0 ** b.pick([-15, -13, -12, -11, -9]), 0))
    if b.chance(0.3):
        # A model that is stateless in Keras resets its state so.
        for state in (hidden, cell):
            zeros = b.constant(np.zeros(states), np.int8, (1, 0))
            b.nodes.append(Node("QUANTIZE", "reset", (zeros,), (state,), {}))
    fed = [b.parameters(x, (units, x.shape[2]), per_channel=False) for _ in range(4)]
    recurrent = [b.parameters(hidden, (units, units), per_channel=False)[0] for _ in range(4)]
    weights, biases = zip(*fed, strict=True)
    return b.move(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, *recurrent, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4],
        (*x.shape[:2], units),
        like=hidden,
        fused_activation_function="TANH",
        cell_clip=b.pick([0.0, 10.0, 0.7]),
        time_major=time_major,
    )


@step
def svdf(b, x):
    x = b.reshape(x, (b.pick([1, 1, x.shape[1]]), -1))
    units, rank, memory = b.some_channels(), b.pick([1, 1, 2, 3]), b.pick([1, 3, 4, 5, 8])
    dtype, levels = b.pick([(np.int8, 128), (np.int16, 2**15)])
    quantization = x.scale * 256 / levels, b.between(-20, 20) * (dtype == np.int8)
    state = _state(b, (x.shape[0], units * rank * memory), dtype, quantization)
    features, _ = b.parameters(x, (units * rank, x.shape[1]), per_channel=False)
    times = b.rng.integers(1 - levels, levels, (units * rank, memory))
    times = b.constant(times, dtype, (1 / levels, 0))
    bias = b.rng.integers(-16 * levels, 16 * levels, units)
    bias = b.constant(bias, np.int32, (state.scales * times.scales, 0))
    inputs = [x, features, times, bias, state]
    return b.op("SVDF", inputs, (x.shape[0], units), rank=rank, fused_activation_function="RELU")


@step
def streaming(b, x):
    """Keeps the last rows of one invoke for the next, in a resource variable."""
    name, kept = f"stream_{len(b.nodes)}", (1, b.between(1, 4), *x.shape[2:])

    def handle(nodes):
        tensor = b.tensor((), object, name=name)
        nodes.append(
            Node("VAR_HANDLE", name, (), (tensor,), {"container": "", "shared_name": name})
        )
        return tensor

    if not b.initializer:
        b.nodes.insert(0, Node("CALL_ONCE", "init", (), (), {"init_subgraph_index": 1}))
    initial = b.random_constant(kept, quantization_of(x))
    b.initializer.append(Node("ASSIGN_VARIABLE", name, (handle(b.initializer), initial), (), {}))
    variable = handle(b.nodes)
    joined = b.concatenate([b.move("READ_VARIABLE", [variable], kept, like=x), x], 1)
    box = [b.constant([0, x.shape[1], 0, 0]), b.constant(kept)]
    last = b.move("SLICE", [joined, *box], kept)
    b.nodes.append(Node("ASSIGN_VARIABLE", name, (variable, last), (), {}))
    return b.depthwise(joined, (kept[1] + 1, 1), padding="VALID")
