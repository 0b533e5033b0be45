"""Gives 4-bit weights to a model that is int8 already, and measures it against its own outputs."""

from dataclasses import dataclass, replace
from functools import partial

from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.accuracy.structure import weight_bits
from tinykiln.conversion.job import Conversion
from tinykiln.conversion.quantize import diagnose, feed
from tinykiln.conversion.quantize.candidate import real_outputs
from tinykiln.conversion.quantize.int8 import with_intermediates
from tinykiln.conversion.quantize.trial import Trial
from tinykiln.conversion.quantize.weights.reround import with_int4_weights, with_rough_int4_weights
from tinykiln.conversion.samples import Dataset, Record
from tinykiln.model.graph import Graph, parse
from tinykiln.model.operators import tflite_of

#: Metadata that describes the old file's tensors by their numbers, or the runtime that it needs.
_OUTDATED = ("OfflineMemoryAllocation", "min_runtime_version")


@dataclass(frozen=True)
class _Requantized:
    """The new model, as a `Trial` takes it."""

    graph: Graph
    record: Record
    repairs: tuple[str, ...] = ()
    logits: Form | None = None


def requantize(
    graph: Graph, data: Dataset, eval_data: Dataset | None, saving: int | None
) -> Conversion:
    """Only weights and biases change. `saving` is as in a `Job`."""
    record = Record.of(graph)
    calibration, evaluation, held_out = feed.split(data, eval_data, graph, record.states)
    for each in (calibration, evaluation):
        feed.check(each, (), record.states)

    narrow, _ = with_int4_weights(graph, calibration, {}, saving)
    content = _file_of(narrow)
    candidate = _Requantized(parse(content), record)
    trial = Trial(candidate, evaluation, real_outputs(graph, evaluation), has_initial_weights=False)
    findings = list(trial.missing_classes(calibration, partial(real_outputs, graph)))
    if trial.broken:
        findings += diagnose.blaming_four_bits(trial.report.findings)
    report = replace(
        trial.report,
        calibration_samples=len(calibration),
        held_out=held_out,
        findings=tuple(findings),
        states=record.states,
        weight_bits=weight_bits(candidate.graph),
        requantized=True,
    )
    return Conversion(content, report)


def int4_mock_up(graph: Graph) -> Graph:
    """The graph with roughly rounded 4-bit weights, to show what memory it would take."""
    return parse(_file_of(with_rough_int4_weights(graph)))


def _file_of(narrow: Graph) -> bytes:
    metadata = {name: value for name, value in narrow.metadata.items() if name not in _OUTDATED}
    metadata[Record.KEY] = Record.of(narrow).encode()
    nodes = tuple(with_intermediates(node) for node in narrow.nodes)
    return tflite_of(replace(narrow, nodes=nodes, metadata=metadata)).content
