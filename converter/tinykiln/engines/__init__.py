"""A graph to C files."""

from tinykiln.engines.aot.compile import Compiler, compile_graph, compile_pushed
from tinykiln.engines.aot.kernels.external import ExternalMemory
from tinykiln.engines.explanation import Explanation
from tinykiln.engines.library import ArenaBlock, Library, Step
from tinykiln.engines.pushing import Pushing
from tinykiln.engines.recorded_window import window_of
from tinykiln.engines.row_input import RowInput, row_input_of
from tinykiln.engines.tflm import TflmLibrary, compile_tflm

__all__ = [
    "ArenaBlock",
    "Compiler",
    "Explanation",
    "ExternalMemory",
    "Library",
    "Pushing",
    "RowInput",
    "Step",
    "TflmLibrary",
    "compile_graph",
    "compile_pushed",
    "compile_tflm",
    "row_input_of",
    "window_of",
]
