"""The window that a model's record asks for."""

from tinykiln.conversion.samples import Record
from tinykiln.engines.readings import ReadingWindow
from tinykiln.engines.window import SoundWindow, Window
from tinykiln.features.graph import front_end_graph
from tinykiln.model.graph import Graph


def window_of(graph: Graph) -> Window | None:
    """None for a model that takes no stream."""
    record = Record.of(graph)
    windowing = record.window
    if windowing is None:
        return None
    [(name, tensor)] = record.sampled(graph).items()
    has_state = record.is_stateful(graph)
    if front_end := windowing.front_end:
        return SoundWindow(
            input=tensor,
            hop=front_end.hop * front_end.channels,
            interleaved=front_end.channels,
            stride=windowing.stride,
            stride_may_change=not has_state,
            sample_rate=front_end.sample_rate,
            front_end=front_end_graph(front_end, tensor.scale, tensor.zero_point),
        )
    return ReadingWindow(
        input=tensor,
        hop=windowing.width,
        stride=windowing.stride,
        stride_may_change=not has_state,
        sample_rate=windowing.sample_rate,
        step=record.step(name),
        raw=windowing.raw_type,
    )
