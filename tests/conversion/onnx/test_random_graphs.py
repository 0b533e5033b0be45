"""Whatever layouts a chain of operators leaves, the float graph equals ONNX Runtime."""

import math

import numpy as np
import pytest

from tests.support.onnx_models import OnnxSketch, assert_maps, run_file

STEPS = []
_MOST_VALUES = 3000


def step(function):
    """A step takes the sketch, a value and its shape. It returns None where it does not apply."""
    STEPS.append(function)
    return function


def pick(s, *choices):
    return choices[s.rng.integers(len(choices))]


def some_axis(s, shape):
    return int(s.rng.integers(1, len(shape)))


def window(s, shape, dilations=(1,)):
    """The attributes of a window that fits a sequence or an image."""
    sizes = shape[2:]
    kernel = [int(s.rng.integers(1, min(size, 4) + 1)) for size in sizes]
    attributes = {"kernel_shape": kernel, "strides": [pick(s, 1, 1, 2, 3) for _ in sizes]}
    if s.rng.random() < 0.2 and min(np.subtract(kernel, attributes["strides"])) >= 0:
        return attributes | {"auto_pad": pick(s, "SAME_UPPER", "SAME_LOWER", "VALID")}
    dilation = pick(s, *dilations)
    if dilation > 1 and all(
        (k - 1) * dilation < size for k, size in zip(kernel, sizes, strict=True)
    ):
        attributes["dilations"] = [dilation] * len(sizes)
    return attributes | {"pads": [int(s.rng.integers(size)) for size in kernel * 2]}


@step
def convolution(s, x, shape):
    if len(shape) not in (3, 4):
        return None
    groups = pick(s, *(count for count in (1, 1, 2, shape[1]) if shape[1] % count == 0))
    attributes = window(s, shape, (1, 1, 2))
    channels = groups * pick(s, 1, 2, 3)
    y = s.conv(x, shape[1], channels, *attributes["kernel_shape"], group=groups, **attributes)
    return pick(s, lambda: y, lambda: s.Relu(s.batch_norm(y, channels)))()


@step
def transposed_convolution(s, x, shape):
    if len(shape) not in (3, 4):
        return None
    count = len(shape) - 2
    groups = pick(s, 1, 1, shape[1])
    kernel = [pick(s, 1, 2, 3, 4) for _ in range(count)]
    strides = [pick(s, 1, 2, 3) for _ in range(count)]
    y = s.ConvTranspose(
        x,
        s.random(shape[1], 2, *kernel),
        s.random(2 * groups),
        group=groups,
        strides=strides,
        dilations=[pick(s, 1, 1, 2)] * count,
        pads=[int(s.rng.integers((size + 1) // 2)) for size in kernel * 2],
        output_padding=[int(s.rng.integers(stride)) for stride in strides],
    )
    return pick(s, lambda: y, lambda: s.Relu(s.batch_norm(y, 2 * groups)))()


@step
def pool(s, x, shape):
    if len(shape) not in (3, 4):
        return None
    attributes = window(s, shape)
    if "pads" in attributes:
        attributes["ceil_mode"] = pick(s, 0, 1)
    if s.rng.random() < 0.5:
        return s.MaxPool(x, **attributes)
    return s.AveragePool(x, count_include_pad=pick(s, 0, 1), **attributes)


@step
def resize(s, x, shape):
    if len(shape) not in (3, 4):
        return None
    scales = [1.0, 1.0, *(pick(s, 1.0, 2.0, 2.0, 3.0, 1.5) for _ in shape[2:])]
    conventions = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
    return s.Resize(
        x,
        "",
        scales,
        mode=pick(s, "nearest", "linear"),
        coordinate_transformation_mode=pick(s, *conventions),
        nearest_mode=pick(s, "floor", "round_prefer_floor"),
    )


@step
def blocks(s, x, shape):
    if len(shape) != 4:
        return None
    if shape[2] % 2 == shape[3] % 2 == 0:
        return s.SpaceToDepth(x, blocksize=2)
    return s.DepthToSpace(s.conv(x, shape[1], 8, 1, 1), blocksize=2, mode=pick(s, "CRD", "DCR"))


@step
def transpose(s, x, shape):
    return s.Transpose(x, perm=[0, *(1 + s.rng.permutation(len(shape) - 1)).tolist()])


@step
def reshape(s, x, shape):
    size = math.prod(shape)
    sizes = []
    for _ in range(s.rng.integers(3)):
        sizes.append(pick(s, *(each for each in range(1, 9) if size % each == 0)))
        size //= sizes[-1]
    return s.Reshape(x, [0, *sizes, -1])


@step
def linear(s, x, shape):
    if s.rng.random() < 0.5:
        return s.linear(s.Flatten(x), math.prod(shape), 12)
    if len(shape) > 2 and s.rng.random() < 0.3:
        return s.MatMul(s.random(3, shape[-2]), x)
    return s.Add(s.random(5), s.MatMul(x, s.random(shape[-1], 5, fan_in=shape[-1])))


@step
def attention(s, x, shape):
    if len(shape) < 3:
        return None
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    return s.MatMul(s.Softmax(s.MatMul(s.Tanh(x), s.Transpose(s.Tanh(x), perm=order))), x)


@step
def with_constant(s, x, shape):
    sizes = [pick(s, size, 1) for size in shape[s.rng.integers(len(shape)) :]]
    values = s.rng.uniform(0.5, 1.5, sizes)
    kind = pick(s, "Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")
    swapped = kind not in ("Div", "PRelu") and s.rng.random() < 0.3
    return s.node(kind, *((values, x) if swapped else (x, values)))


@step
def gate(s, x, shape):
    kind = pick(s, "ReduceMean", "ReduceMax", "ReduceSum", "ReduceMin")
    axes = sorted({some_axis(s, shape), some_axis(s, shape)})
    return s.node(pick(s, "Mul", "Add", "Sub"), x, s.Sigmoid(s.node(kind, x, axes)))


@step
def activation(s, x, shape):
    kinds = ("Relu", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Selu", "Neg", "Abs")
    return pick(s, lambda: s.node(pick(s, *kinds), x), lambda: s.Clip(x, -0.5, 1.0))()


@step
def softmax(s, x, shape):
    return s.node(pick(s, "Softmax", "LogSoftmax"), x, axis=some_axis(s, shape))


@step
def normalization(s, x, shape):
    if len(shape) > 2 and s.rng.random() < 0.5:
        return s.InstanceNormalization(x, s.random(shape[1]), s.random(shape[1]), epsilon=0.1)
    axis = some_axis(s, shape)
    gain = s.random(*shape[axis:], fan_in=1)
    return s.LayerNormalization(x, gain, gain[::-1].copy(), axis=axis, epsilon=0.1)


@step
def join(s, x, shape):
    if s.rng.random() < 0.3:
        return s.Concat(
            s.Flatten(x), s.random(1, 2), s.Flatten(transpose(s, s.Relu(x), shape)), axis=1
        )
    return s.Concat(s.Tanh(x), x, axis=some_axis(s, shape))


@step
def cut(s, x, shape):
    axis = some_axis(s, shape)
    size = shape[axis]
    if size > 3 and s.rng.random() < 0.3:
        return pick(s, *s.Split(x, outputs=2, num_outputs=2, axis=axis))
    if s.rng.random() < 0.3:
        return s.Gather(x, s.rng.integers(-size, size, 3), axis=axis)
    stride = pick(s, 1, 1, 2, -1)
    start, end = (int(s.rng.integers(size)), 2**62) if stride > 0 else (-1, -(2**62))
    return s.Slice(x, [start], [end], [axis], [stride])


@step
def pad(s, x, shape):
    before, after = ([0, *(int(s.rng.integers(min(size, 3))) for size in shape[1:])] for _ in "ab")
    mode = pick(s, "constant", "constant", "reflect", "edge")
    return s.Pad(x, before + after, pick(s, 0.0, 0.5), mode=mode)


@step
def repeat(s, x, shape):
    if 1 in shape[1:]:
        return s.Expand(x, [1, *(2 if size == 1 else 1 for size in shape[1:])])
    return s.Tile(x, [1, *(pick(s, 1, 2) for _ in shape[1:])])


@step
def recurrent(s, x, shape):
    if len(shape) != 3 or shape[1] > 6:
        return None
    kind = pick(s, "LSTM", "GRU", "RNN")
    attributes = {"direction": pick(s, "forward", "reverse", "bidirectional")}
    if kind == "GRU":
        attributes["linear_before_reset"] = pick(s, 0, 1)
    sequence, *states = s.recurrent(kind, s.Transpose(x, perm=[1, 0, 2]), shape[2], 3, **attributes)
    if s.rng.random() < 0.4:
        return s.Transpose(pick(s, *states), perm=[1, 0, 2])
    return s.Reshape(s.Transpose(sequence, perm=[2, 0, 1, 3]), [0, 0, -1])


def random_model(seed, folder):
    s = OnnxSketch(seed, opset=22)
    shape = (1, *s.rng.integers(2, 8, pick(s, 2, 3, 3)).tolist())
    x = s.Tanh(s.input(shape))
    feeds = {"x": np.zeros(shape, np.float32)}
    for _ in range(7):
        y = pick(s, convolution, *STEPS)(s, x, shape)
        if y is None:
            continue
        result = run_file(s.save(folder, y), feeds)[y]
        if 1 < result.size <= _MOST_VALUES:
            x, shape = y, result.shape
    return s.save(folder, x)


@pytest.mark.parametrize("seed", range(120))
def test_the_float_graph_equals_onnx_runtime(seed, tmp_path):
    assert_maps(random_model(seed, tmp_path), tolerance=1e-3)
