"""The C helpers that take raw pixels and sensor counts to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import Preprocessing, Record, fixed_point
from tinykiln.conversion.samples.preprocessing import float_line
from tinykiln.engines.names import Edge, edges
from tinykiln.model.graph import Graph
from tinykiln.rendering import render


class _HelperInput(NamedTuple):
    """What the template needs to write the helpers of one input."""

    name: str
    symbol: str
    step: Preprocessing
    #: For each channel, the fields of `FixedPoint`, and the slope and base that they stand for.
    integers: Sequence[Sequence[int]]
    floats: Sequence[Sequence[str]]
    #: 1 or 3 for an image that RGB565 pixels can fill, and otherwise 0.
    colours: int


def _input(edge: Edge, step: Preprocessing) -> _HelperInput:
    tensor = edge.tensor
    fixed = fixed_point(step, tensor.scale, tensor.zero_point)
    line = float_line(step, tensor)
    channels = tensor.shape[-1] if len(tensor.shape) == 4 else 0
    return _HelperInput(
        name=edge.name,
        symbol=edge.macro.lower(),
        step=step,
        integers=np.transpose(astuple(fixed)).tolist(),
        floats=[[_float_literal(slope), _float_literal(base)] for slope, base in line.T],
        colours=channels if channels in (1, 3) and step.period in (1, channels) else 0,
    )


def _float_literal(value: float) -> str:
    return f"{np.format_float_scientific(np.float32(value), trim='0')}f"


def preprocess_header(graph: Graph, name: str) -> Mapping[str, str]:
    """A header of inline functions, so that a program pays only for those that it calls."""
    record = Record.of(graph)
    inputs = [
        _input(edge, record.step(edge.name))
        for edge in edges(graph.inputs)
        if edge.tensor.dtype == np.int8 and len(edge.tensor.scales)
    ]
    if not inputs:
        return {}
    return {f"{name}_preprocess.h": render("library/preprocess.h.j2", name=name, inputs=inputs)}
