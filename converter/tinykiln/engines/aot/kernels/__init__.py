"""What every back end builds on: kernels and their variants, and cheaper exact arithmetic."""

from tinykiln.engines.aot.kernels.variants import (
    AssemblyCode,
    AssemblyFunction,
    Kernel,
    KernelVariant,
    PointerRun,
    Storage,
    bands,
    c_cycles,
    c_variants,
    call_cycles,
    even_bands,
    pointer_count,
    pointer_runs,
    repriced,
    timed_variants,
    work_variants,
)

__all__ = [
    "AssemblyCode",
    "AssemblyFunction",
    "Kernel",
    "KernelVariant",
    "PointerRun",
    "Storage",
    "bands",
    "c_cycles",
    "c_variants",
    "call_cycles",
    "even_bands",
    "pointer_count",
    "pointer_runs",
    "repriced",
    "timed_variants",
    "work_variants",
]
