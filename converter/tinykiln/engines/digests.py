"""Digests of what other code may assume about a library, for its preprocessor to compare.

A library's header defines each as `<NAME>_DIGEST_OF_<KEY>`. A monitor is exported separately, and
refuses to compile beside a library that differs in anything that the monitor was made for.
"""

import zlib
from collections.abc import Iterable

from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Graph, Tensor


def interface_digests(graph: Graph) -> dict[str, str]:
    """The digests as C literals. Weights count for none, and what a model lacks has none."""
    record = Record.of(graph)
    facts: dict[str, object] = {
        "INPUTS": _formats(graph.inputs.values()),
        "OUTPUTS": _formats(graph.outputs.values()),
    }
    if record.classes:
        facts["CLASSES"] = record.classes
    if window := record.window:
        _, tensor = record.first_sampled(graph)
        rows = tensor.size // window.width
        # The raw values before the first invoke, and those from one invoke to the next.
        facts["WINDOW"] = (int(window.raw_values_for(rows)), int(window.raw_values_in_stride))
    return {key: f"0x{zlib.crc32(ascii(value).encode()):08x}" for key, value in facts.items()}


def _formats(tensors: Iterable[Tensor]) -> list[object]:
    """All that says what the bytes of each tensor mean."""
    formats: list[object] = []
    for tensor in tensors:
        quantization = (float(tensor.scale), int(tensor.zero_point)) if tensor.scales.size else None
        formats.append((tensor.dtype.name, list(map(int, tensor.shape)), quantization))
    return formats
