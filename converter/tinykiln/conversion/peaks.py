"""The outputs of a model for the samples that are measured, with a detector's at their peak.

A wake-word model fires for a moment, and is quiet again by the end of the clip. On a device that
moment is a detection, so the clip's label is compared with its highest score and not its last.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinykiln.conversion.playback import Player, Selection, States, play
from tinykiln.conversion.samples import Dataset
from tinykiln.model.graph import Array, Graph


def detector_output(graph: Graph, states: States, dataset: Dataset) -> str | None:
    """Its name, if a model with state gives just one score for sounds that have two classes."""
    if not (dataset.sound and dataset.labelled_at_end):
        return None
    if dataset.labels is None or dataset.labels.max() > 1:
        return None
    names = [name for name in graph.outputs if name not in states.values()]
    return names[0] if len(names) == 1 and graph.outputs[names[0]].size == 1 else None


def measured_outputs(
    player: Player[Any], selection: Selection, graph: Graph, states: States
) -> Iterator[dict[str, Array]]:
    """Each output by name, for each of the samples that are measured."""
    detector = detector_output(graph, states, selection.dataset)
    peak = None
    for played in play(player, selection, states):
        outputs = {name: player.output(played.result, name) for name in graph.outputs}
        if detector is not None:
            if peak is not None and not played.invocation.first:
                outputs[detector] = np.maximum(peak, outputs[detector])
            peak = outputs[detector]
        if played.invocation.measured:
            yield outputs
