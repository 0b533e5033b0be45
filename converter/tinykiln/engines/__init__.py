"""A graph to C files."""

from tinykiln.engines.aot.compile import compile_graph
from tinykiln.engines.library import ArenaBlock, Library, Step
from tinykiln.engines.tflm import TflmLibrary, compile_tflm

__all__ = ["ArenaBlock", "Library", "Step", "TflmLibrary", "compile_graph", "compile_tflm"]
