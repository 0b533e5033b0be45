"""Checks that samples suit a model that is int8 already."""

import logging

import numpy as np

from tinykiln.conversion.samples import (
    Dataset,
    Record,
    clipped_share,
    require_eight_bit,
)
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

_log = logging.getLogger("tinykiln")

_SAMPLES_CHECKED = 16
#: Samples that suit a model have fewer of their values than this outside its input's range.
_MOST_CLIPPED = 0.05


def check_samples(graph: Graph, dataset: Dataset) -> None:
    """Refuses samples that seem to be preprocessed or quantized already, and logs any doubts."""
    for note in dataset.notes:
        _log.warning(note)
    record = Record.of(graph)
    indices = dataset.shuffled()[:_SAMPLES_CHECKED]
    for name, column in dataset.columns.items():
        samples = {index: np.asarray(column[index]) for index in indices}
        if record.step(name).eight_bit:
            for index, values in samples.items():
                require_eight_bit(values, f"{dataset.name}: sample {index}")
        stacked = np.stack(list(samples.values()))
        _check_range(stacked, graph, name, dataset.name)


def _check_range(samples: Array, graph: Graph, name: str, subject: str) -> None:
    tensor = graph.inputs[name]
    takes_raw = not Record.of(graph).foreign
    may_be_quantized = samples.dtype == tensor.dtype and len(tensor.scales) > 0
    if samples.dtype == tensor.dtype and not takes_raw:
        return
    share = clipped_share(Record.of(graph).step(name)(samples), tensor)
    outside = f"{share:.0%} of the values in {subject} are outside the range of input '{name}'"
    if may_be_quantized and share > _MOST_CLIPPED:
        raise InputError(
            f"{subject} seems to be quantized already, and the model takes raw samples",
            evidence=[outside],
            hint="Give samples like those that the model was converted with.",
        )
    if may_be_quantized:
        _log.warning(f"the {tensor.dtype} values in {subject} are read as raw, not as quantized")
    elif share > _MOST_CLIPPED:
        # Bytes can be compared on any input, so this is no error, but an accuracy would mislead.
        if (window := Record.of(graph).window) and window.front_end:
            _log.warning(f"{outside}, so the model was not made for these features of such sound")
        elif takes_raw:
            _log.warning(f"{outside}; give raw samples, like those that the model was made for")
        else:
            _log.warning(f"{outside}; if they are raw, add --input-range or --input-scale")
