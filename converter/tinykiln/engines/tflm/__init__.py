"""The TFLite Micro engine: a model's file as a C array, behind the compiled engine's API."""

from tinykiln.engines.tflm.library import TflmLibrary, compile_tflm, usual_arena_bytes

__all__ = ["TflmLibrary", "compile_tflm", "usual_arena_bytes"]
