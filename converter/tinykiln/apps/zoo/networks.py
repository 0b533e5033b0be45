"""The architectures. Each takes a draft with its input, a size and a number of classes."""

import math
from typing import Any

from tinykiln.apps.zoo.blueprint import Blueprint, Draft, NetworkBlock

#: The boxes that each cell of a YOLO head predicts.
_ANCHORS = 3
#: The values ahead of a box's classes: its x, y, width, height and objectness.
_BOX = 5
#: The published DS-CNN takes rows of this many coefficients.
_DS_CNN_BANDS = 10
_TCN_KERNEL = 3
_MOST_TCN_BLOCKS = 6


def _scaled(channels: int, width: float) -> int:
    # 100 * 0.29 is just under 29 in binary.
    return max(int(channels * width + 1e-9), 1)


def _pooled_head(net: Draft, x: NetworkBlock, classes: int) -> Blueprint:
    return net.finish(net.dense(net.global_pool(x), classes, "softmax", "scores"))


def xception(net: Draft, width: float, classes: int) -> Blueprint:
    """Xception with one of its eight middle blocks.

    Its parameter counts equal those of the robot-vacuum paper at widths of 0.5 and 0.25. At 0.17
    the paper has 355,794, and this has 293,061.
    """

    def separable(x: NetworkBlock, channels: int, **settings: Any) -> NetworkBlock:
        return net.conv(net.depthwise(x, 3), _scaled(channels, width), 1, norm=True, **settings)

    def halving(x: NetworkBlock, body: NetworkBlock, first: int, second: int) -> NetworkBlock:
        body = separable(separable(body, first, activation="relu"), second)
        shortcut = net.conv(x, body.channels, 1, stride=2, norm=True)
        return net.add(net.max_pool(body, 3, "same"), shortcut)

    stem: dict[str, Any] = {"padding": "valid", "norm": True, "activation": "relu"}
    x = net.conv(net.image, _scaled(32, width), 3, stride=2, **stem)
    x = net.conv(x, _scaled(64, width), 3, **stem)
    x = halving(x, x, 128, 128)
    for channels in (256, 728):
        x = halving(x, net.identity(x, activation="relu"), channels, channels)

    body = net.identity(x, activation="relu")
    for activation in ("relu", "relu", None):
        body = separable(body, 728, activation=activation)
    x = net.add(body, x)

    x = halving(x, net.identity(x, activation="relu"), 728, 1024)
    for channels in (1536, 2048):
        x = separable(x, channels, activation="relu")
    return _pooled_head(net, x, classes)


def mobilenet(net: Draft, alpha: float, classes: int) -> Blueprint:
    norm_relu: dict[str, Any] = {"norm": True, "activation": "relu"}
    x = net.conv(net.image, _scaled(32, alpha), 3, stride=2, **norm_relu)
    for stage, (channels, blocks) in enumerate([(64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)]):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            x = net.depthwise(x, 3, stride=stride, **norm_relu)
            x = net.conv(x, _scaled(channels, alpha), 1, **norm_relu)
    return _pooled_head(net, x, classes)


def densenet(net: Draft, growth: float, classes: int) -> Blueprint:
    """DenseNet121. Its stem keeps 64 channels at every growth rate."""
    norm_relu: dict[str, Any] = {"norm": True, "activation": "relu"}
    x = net.max_pool(net.conv(net.image, 64, 7, stride=2, **norm_relu), 3, "same")
    for stage, blocks in enumerate((6, 12, 24, 16)):
        if stage > 0:
            x = net.average_pool(net.conv(net.identity(x, **norm_relu), x.channels // 2, 1))
        for _ in range(blocks):
            bottleneck = net.conv(net.identity(x, **norm_relu), 4 * int(growth), 1, **norm_relu)
            x = net.concatenate(x, net.conv(bottleneck, int(growth), 3))
    return _pooled_head(net, net.identity(x, **norm_relu), classes)


def posture(net: Draft, width: float, classes: int, *, pooled: bool = False) -> Blueprint:
    """Flattening gives the first Dense layer a weight for every pixel; pooling does not."""
    x = net.image
    for pair in ((16, 32), (64, 64)):
        for channels in pair:
            x = net.conv(x, _scaled(channels, width), 3, bias=True, activation="relu")
            x = net.max_pool(x, 2)
        x = net.identity(x, norm=True)
    x = net.global_pool(x) if pooled else net.flatten(x)
    x = net.dropout(net.dense(x, _scaled(384, width), "relu"))
    x = net.dense(x, _scaled(128, width), "relu")
    if classes == 2:
        return net.finish(net.dense(x, 1, "sigmoid", "score"))
    return net.finish(net.dense(x, classes, "softmax", "scores"))


def yolov4_tiny(net: Draft, width: float, classes: int) -> Blueprint:
    """The outputs are logits, on grids of 32 and of 16 pixels."""
    # A block's channels are halved and joined again, so the narrowest layer sets all the others.
    base = _scaled(32, width)

    def conv(x: NetworkBlock, multiple: int, kernel: int, stride: int = 1) -> NetworkBlock:
        filters = multiple * base
        return net.conv(x, filters, kernel, stride=stride, norm=True, activation="leaky_relu")

    def head(x: NetworkBlock, multiple: int, name: str) -> NetworkBlock:
        return net.conv(conv(x, multiple, 3), _ANCHORS * (_BOX + classes), 1, bias=True, name=name)

    x = conv(conv(net.image, 1, 3, stride=2), 2, 3, stride=2)
    route = x
    for multiple in (2, 4, 8):
        whole = conv(x, multiple, 3)
        part = conv(net.second_half(whole), multiple // 2, 3)
        route = conv(net.concatenate(conv(part, multiple // 2, 3), part), multiple, 1)
        x = net.max_pool(net.concatenate(whole, route), 2)
    neck = conv(conv(x, 16, 3), 8, 1)
    coarse = head(neck, 16, "coarse")
    fine = head(net.concatenate(net.upsample(conv(neck, 4, 1)), route), 8, "fine")
    return net.finish(coarse, fine)


def ds_cnn(net: Draft, width: float, classes: int) -> Blueprint:
    """The medium DS-CNN of "Hello Edge" (Zhang, Suda, Lai and Chandra, 2017).

    On rows of more bands than its ten, the stem strides along them to leave about ten.
    """
    norm_relu: dict[str, Any] = {"norm": True, "activation": "relu"}
    channels = _scaled(172, width)
    rows = net.image.shape[0]
    bands = math.prod(net.image.shape[1:])
    across = max(round(bands / _DS_CNN_BANDS), 1)
    x = net.reshape(net.image, (rows, bands, 1))
    x = net.conv(x, channels, (10, max(4, 2 * across)), stride=(2, across), **norm_relu)
    for stride in (2, 1, 1, 1):
        x = net.depthwise(x, 3, stride=stride, **norm_relu)
        x = net.conv(x, channels, 1, **norm_relu)
    return net.finish(net.dense(net.dropout(net.global_pool(x)), classes, "softmax", "scores"))


def tcn(net: Draft, width: float, classes: int) -> Blueprint:
    """Residual blocks whose dilation doubles until each step of time sees the whole window.

    It classifies a window that has ended, so its convolutions need not be causal.
    """
    channels = _scaled(64, width)
    length = net.image.shape[0]

    def conv(x: NetworkBlock, dilation: int) -> NetworkBlock:
        kernel = _TCN_KERNEL, 1
        return net.conv(x, channels, kernel, dilation=dilation, norm=True, activation="relu")

    x = conv(net.reshape(net.image, (length, 1, math.prod(net.image.shape[1:]))), 1)
    seen = _TCN_KERNEL
    for block in range(_MOST_TCN_BLOCKS):
        dilation = 2**block
        x = net.add(x, conv(conv(x, dilation), dilation))
        seen += 2 * (_TCN_KERNEL - 1) * dilation
        if seen >= length:
            break
    return net.finish(net.dense(net.dropout(net.global_pool(x)), classes, "softmax", "scores"))
