"""C identifiers from users' text."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import Layout, Preprocessing, Record
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Tensor

_LONGEST = 40
_SUFFIXES = ("", "_BYTES", "_SHAPE", "_SCALE", "_NORMALIZED_SCALE", "_ZERO_POINT")
#: Headers that the generated code includes, which a library's own header would hide.
_HEADERS = ("stddef", "stdint", "string", "math", "stdbool", "arduino")


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or len(name) > _LONGEST:
        raise InputError(
            f"{name!r} cannot name C files and symbols",
            hint=f"Use up to {_LONGEST} letters, digits and single underscores, a letter first.",
        )
    if name.lower() in _HEADERS or name.lower().startswith("tinykiln_"):
        raise InputError(
            f"{name}.h would hide a header that the code needs", hint="Choose another name."
        )


def words(text: str) -> str:
    """The part of an identifier that stands for some text."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST].rstrip("_") or "unnamed"


class Edge(NamedTuple):
    """An input or output, as the header describes it."""

    name: str
    macro: str
    tensor: Tensor
    #: Whether it takes values that only the preprocessing helpers know how to normalize.
    normalized: bool = False
    #: For an input that takes state, the macro name of the output that it is copied from.
    state_from: str | None = None
    #: How its axes lie, if the original model has them in another order.
    layout: Layout | None = None

    @property
    def scale(self) -> str:
        return np.format_float_scientific(self.tensor.scales[0], trim="0")


def edges(tensors: Mapping[str, Tensor]) -> list[Edge]:
    """Gives each tensor a macro name that no macro of another one shares."""
    taken = {"COUNT"}
    found = []
    for index, (name, tensor) in enumerate(tensors.items()):
        macro = words(name).upper()
        while any(macro + suffix in taken for suffix in _SUFFIXES):
            macro += f"_{index}"
        taken.update(macro + suffix for suffix in _SUFFIXES)
        found.append(Edge(name, macro, tensor))
    return found


def edges_by_kind(graph: Graph) -> dict[str, list[Edge]]:
    record = Record.of(graph)
    outputs = [edge._replace(layout=record.layouts.get(edge.name)) for edge in edges(graph.outputs)]
    output_macros = {edge.name: edge.macro for edge in outputs}
    sources = {name: output_macros[output] for name, output in record.states.items()}
    inputs = [
        edge._replace(
            normalized=_needs_helper(record.step(edge.name)),
            state_from=sources.get(edge.name),
            layout=record.layouts.get(edge.name),
        )
        for edge in edges(graph.inputs)
    ]
    return {"input": inputs, "output": outputs}


def class_macros(graph: Graph) -> dict[str, str]:
    """The names of the model's classes in order, each under a macro name of its own."""
    by_macro: dict[str, str] = {}
    for index, name in enumerate(Record.of(graph).classes):
        macro = words(name).upper()
        while macro in by_macro or macro in ("COUNT", "NAMES"):
            macro += f"_{index}"
        by_macro[macro] = name
    return by_macro


def _needs_helper(step: Preprocessing) -> bool:
    """Whether a program that quantizes with the input's one scale would miss a step.

    A program can apply the one scale and offset that its author gave, as training did. It cannot
    know of a layer that was moved out of the model, and one scale cannot serve several channels.
    """
    return step.stated is not None or step.period > 1
