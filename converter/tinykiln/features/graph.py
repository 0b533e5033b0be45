"""Builds a front end as a graph of TFLite Micro's Signal operators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tflite
from numpy.typing import DTypeLike

from tinykiln.features import micro_tables, tables
from tinykiln.features.scaling import COSINE_DIVISOR, LOG_ONE, level_scaling
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array, Graph, Node, Tensor, constant, parse
from tinykiln.model.graph.signal import SIGNAL, SPECTRAL_SUBTRACTION
from tinykiln.model.operators import tflite_of
from tinykiln.model.operators.signal.filter_bank import Slope
from tinykiln.model.operators.signal.window import LEAST_SAMPLE, LeastSample


def front_end_graph(front_end: FrontEnd, scale: float, zero_point: int) -> Graph:
    """The graph from one frame of int16 PCM to one int8 row of a network's input.

    `scale` and `zero_point` are those of that input. The caller moves the frame on by a hop.
    """
    if front_end.channels == 1:
        return _row_chain(front_end, scale, zero_point).graph()

    count = front_end.channels
    whole = _NodeChain(front_end.frame * count)
    parts = []
    for channel in range(count):
        chain = _row_chain(front_end.of_one_channel, scale, zero_point)
        bounds = [constant([each], np.int32) for each in (channel, whole.pcm.size, count)]
        whole.append("STRIDED_SLICE", f"channel_{channel}", [whole.pcm, *bounds], [chain.pcm])
        whole.nodes += [replace(node, name=f"{node.name}_{channel}") for node in chain.nodes]
        parts.append(chain.last)
    row = replace(parts[0], shape=(front_end.bands,))
    whole.append("CONCATENATION", "row", parts, [row], axis=0)
    return whole.graph()


def _row_chain(front_end: FrontEnd, scale: float, zero_point: int) -> "_NodeChain":
    """From a frame of one channel to its int8 bands."""
    scaling = level_scaling(front_end, scale, zero_point)
    chain = _NodeChain(front_end.frame, _level_nodes(front_end))
    chain.add("CAST", "scaling", dtype=np.int32)
    for kind, number in [
        ("MUL", scaling.multiplier),
        ("ADD", scaling.offset),
        ("DIV", scaling.divisor),
        ("ADD", -128),
        ("MINIMUM", 127),
        ("MAXIMUM", -128),
    ]:
        chain.add(kind, "scaling", constant(number, np.int32))
    row = _quantized(Tensor("", (front_end.bands,), np.dtype(np.int8)), scale, zero_point)
    chain.append("CAST", "scaling", [chain.last], [row])
    return chain


def level_graph(front_end: FrontEnd) -> Graph:
    """The graph of one channel as far as its int16 levels, which do not depend on any network."""
    return _NodeChain(front_end.frame, _level_nodes(front_end)).graph()


def _quantized(tensor: Tensor, scale: float, zero_point: int = 0) -> Tensor:
    return replace(
        tensor, scales=np.array([scale], np.float32), zero_points=np.array([zero_point], np.int64)
    )


class _NodeChain:
    """Nodes that each take the first output of the one before."""

    def __init__(self, frame: int, nodes: Sequence[Node] = ()) -> None:
        self.nodes = list(nodes)
        first = nodes[0].inputs[0] if nodes else None
        self.pcm = first or Tensor("pcm", (frame,), np.dtype(np.int16))

    @property
    def last(self) -> Tensor:
        return self.nodes[-1].outputs[0] if self.nodes else self.pcm

    def append(
        self,
        kind: str,
        name: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        **options: object,
    ) -> None:
        self.nodes.append(Node(kind, name, tuple(inputs), tuple(outputs), options))

    def add(
        self,
        kind: str,
        name: str,
        *others: Tensor,
        size: int | None = None,
        dtype: DTypeLike | None = None,
        **options: object,
    ) -> None:
        """Adds a node of one output, which is like its first input unless told otherwise."""
        output = Tensor("", (size or self.last.size,), np.dtype(dtype or self.last.dtype))
        self.append(kind, name, [self.last, *others], [output], **options)

    def graph(self) -> Graph:
        """Goes through a file, which numbers the tensors and adds the state of the operators."""
        drawn = Graph(tuple(self.nodes), {"pcm": self.pcm}, {"features": self.last}, b"")
        graph = parse(tflite_of(drawn).content)
        # A file does not keep the notes among the options.
        nodes = [
            replace(read, name=ours.name, options=ours.options)
            for read, ours in zip(graph.nodes, self.nodes, strict=True)
        ]
        return replace(graph, nodes=tuple(nodes))


def _level_nodes(front_end: FrontEnd) -> tuple[Node, ...]:
    chain = _NodeChain(front_end.frame)
    if front_end.kind == "microfrontend":
        _add_window(chain, micro_tables.window(front_end.frame), micro_tables.WEIGHT_BITS)
        bits = _add_auto_scale(chain, "skipped")
        _add_bands(chain, front_end, micro_tables.slopes(front_end), bits)
        _add_noise_control(chain, front_end)
        _add_logarithm(chain, micro_tables.correction_bits(front_end))
        return tuple(chain.nodes)

    # Scaling comes ahead of the window, whose rounding would otherwise drown a quiet recording.
    bits = _add_auto_scale(chain, "counted")
    _add_window(chain, tables.hann_window(front_end.frame), tables.WEIGHT_BITS)
    slopes = tables.even_slopes if front_end.kind == "spectrum" else tables.mel_slopes
    _add_bands(chain, front_end, slopes(front_end), bits)
    _add_logarithm(chain, correction_bits=0)
    if front_end.kind == "mfcc":
        _add_cosine_transform(chain, front_end)
    return tuple(chain.nodes)


def _add_window(chain: _NodeChain, weights: Array, shift: int) -> None:
    chain.add(SIGNAL + "Window", "window", constant(weights, np.int16), shift=shift)


def _add_auto_scale(chain: _NodeChain, least_sample: LeastSample) -> Tensor:
    """Returns the tensor that holds the number of bits."""
    bits = Tensor("", (), np.dtype(np.int32))
    outputs = [replace(chain.last), bits]
    options = {LEAST_SAMPLE: least_sample}
    chain.append(SIGNAL + "FftAutoScale", "headroom", [chain.last], outputs, **options)
    return bits


def _add_bands(
    chain: _NodeChain, front_end: FrontEnd, slopes: Sequence[Slope], bits: Tensor
) -> None:
    """Goes from a frame that was shifted left by `bits` to the amplitude in each band."""
    length = front_end.fft_length
    chain.add(SIGNAL + "Rfft", "fft", size=length + 2, T=tflite.TensorType.INT16, fft_length=length)

    widths = [len(slope.weights) for slope in slopes]
    end = slopes[-1].start + widths[-1]
    indices = {"start_index": slopes[0].start, "end_index": end}
    chain.add(SIGNAL + "Energy", "energy", size=end, dtype=np.uint32, **indices)

    weights, unweights = np.concatenate([slope.weights for slope in slopes]).T
    starts = np.cumsum([0, *widths[:-1]])
    arrays = [weights, unweights, [slope.start for slope in slopes], starts, widths]
    operands = [constant(values, np.int16) for values in arrays]
    bands = len(slopes) - 1
    chain.add(
        SIGNAL + "FilterBank", "bands", *operands, size=bands, dtype=np.uint64, num_channels=bands
    )
    chain.add(SIGNAL + "FilterBankSquareRoot", "square_root", bits, dtype=np.uint32)


def _add_noise_control(chain: _NodeChain, front_end: FrontEnd) -> None:
    cleaned, noise = replace(chain.last), replace(chain.last)
    options = micro_tables.subtraction_options(front_end)
    chain.append(SPECTRAL_SUBTRACTION, "noise", [chain.last], [cleaned, noise], **options)
    gains = constant(micro_tables.gains(front_end), np.int16)
    chain.add(SIGNAL + "PCAN", "gain", noise, gains, snr_shift=micro_tables.ratio_shift(front_end))


def _add_logarithm(chain: _NodeChain, correction_bits: int) -> None:
    levels = _quantized(Tensor("", chain.last.shape, np.dtype(np.int16)), 1)
    options = {"input_correction_bits": correction_bits, "output_scale": LOG_ONE}
    chain.append(SIGNAL + "FilterBankLog", "logarithm", [chain.last], [levels], **options)


def _add_cosine_transform(chain: _NodeChain, front_end: FrontEnd) -> None:
    cosines = tables.cosine_transform(front_end.bands, front_end.mel_bands)
    weights = _quantized(constant(cosines, np.int8), 1 / COSINE_DIVISOR)
    levels = _quantized(Tensor("", (front_end.bands,), np.dtype(np.int16)), 1)
    chain.append("FULLY_CONNECTED", "cosine_transform", [chain.last, weights, None], [levels])
