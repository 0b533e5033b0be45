"""How much of some labelled data an int8 model gets right. This needs no float model."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from tinykiln import progress
from tinykiln.conversion.accuracy.classifier import Truth
from tinykiln.conversion.accuracy.compare import Comparison, labelled_output
from tinykiln.conversion.peaks import measured_outputs
from tinykiln.conversion.playback import Int8Player, select
from tinykiln.conversion.samples import Dataset, DataSource, Record, dequantize
from tinykiln.model.graph import Array, Graph, Tensor

_log = logging.getLogger("tinykiln")

#: These bound the time that measuring takes, and the output values that it holds.
_MOST_SAMPLES = 5000
_MOST_VALUES = 2**25


@dataclass(frozen=True)
class MeasuredAccuracy:
    """Measured on the host reference, which gives the same bytes as the device."""

    correct: int
    #: How many labels there are: one for each sample, or more for masks and multi-label rows.
    total: int
    samples: int
    #: A digest of the samples and their labels, as the model is given them.
    data: str
    #: A digest of the files that those were read from. A front end, a stride or a camera changes
    #: the samples, but not this. Two accuracies compare if either digest is the same.
    files: str

    @property
    def share(self) -> float:
        return self.correct / self.total

    def as_dict(self) -> dict[str, object]:
        return {"share": self.share, **asdict(self)}


def measure(graph: Graph, dataset: Dataset, source: DataSource) -> MeasuredAccuracy | None:
    """`dataset` was read from `source`. None if it has no labels that the model can use."""
    if dataset.labels is None and dataset.targets is None:
        return None
    size = sum(tensor.size for tensor in graph.outputs.values())
    count = min(_MOST_SAMPLES, max(_MOST_VALUES // size, 1))
    selection = select(graph, dataset, count)
    indices = selection.indices
    outputs: dict[str, list[Array]] = {name: [] for name in graph.outputs}
    with progress.task(f"Measuring the accuracy on {dataset.name}", len(indices)) as advance:
        for given in measured_outputs(Int8Player(graph), selection, graph, Record.of(graph).states):
            for name, values in given.items():
                outputs[name].append(values)
            advance(1)
    stacked = {name: np.stack(rows) for name, rows in outputs.items()}
    scored = scored_output(graph, stacked, Truth.of(dataset, indices), dataset.name)
    if scored is None or scored.classifier is None or scored.answers is None:
        return None
    is_right = scored.classifier.choices(scored.actual) == scored.answers
    return MeasuredAccuracy(
        correct=int(is_right.sum()),
        total=is_right.size,
        samples=len(indices),
        data=_digest(dataset, indices, scored.answers),
        files=_files_digest(source),
    )


def scored_output(
    graph: Graph, outputs: Mapping[str, Array], truth: Truth, source: str
) -> Comparison | None:
    """The int8 output that the labels are for, compared with itself. Warns if there is none."""
    states = Record.of(graph).states.values()
    comparisons = []
    for name, rows in outputs.items():
        if name in states:
            continue
        tensor = graph.outputs[name]
        values = dequantize(rows, tensor).reshape(len(rows), *sample_shape(tensor) or (1,))
        comparisons.append(Comparison(graph, name, values, values, truth))
    scored = labelled_output(comparisons)
    if scored is not None and scored.answers is not None:
        return scored
    if warning := unused_labels(comparisons, source):
        _log.warning(warning)
    return None


def unused_labels(comparisons: Sequence[Comparison], source: str) -> str | None:
    """A warning, if the data has labels or targets and none of the outputs can use them."""
    if any(each.uses_truth or not each.truth.is_given for each in comparisons):
        return None
    nearest = labelled_output(comparisons)
    if nearest and nearest.classifier:
        why = f"they do not fit the {nearest.classifier.classes} classes of '{nearest.name}'"
    else:
        why = "no output is a classifier for them, or predicts them"
    return f"the labels of {source} are not used: {why}"


def sample_shape(tensor: Tensor) -> tuple[int, ...]:
    """A tensor's shape without its batch of 1."""
    return tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape


def _files_digest(source: DataSource) -> str:
    """The choice of columns counts too, since one file may hold several kinds of label."""
    facts = (source.digest(), source.label_column, source.ignore_column)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _digest(dataset: Dataset, indices: Sequence[int], answers: Array) -> str:
    digest = hashlib.sha256()
    for index in indices:
        for values in dataset[index]:
            digest.update(values.astype("<f4").tobytes())
    # Named labels are the same labels in whichever order a model numbers them.
    names = np.array(dataset.classes)[answers] if dataset.classes else answers
    digest.update("\n".join(map(str, names.ravel().tolist())).encode())
    return digest.hexdigest()
