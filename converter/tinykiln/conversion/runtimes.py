"""What the importers share in running a float model: LiteRT, and words for a runtime's errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinykiln.conversion import importers, installation
from tinykiln.errors import InputError, TinykilnError

#: Terminal colours, and the place in MLIR's own text that its errors begin with.
_NOISE = re.compile(r"\x1b\[\d*m|<unknown>:0: error: (loc\(.*?\): )?")


@contextmanager
def explained(message: str, hint: str = "") -> Iterator[None]:
    """Turns what a runtime raises, often with pages of text, into a short InputError."""
    try:
        yield
    except TinykilnError:
        raise
    except Exception as error:
        text = _NOISE.sub("", f"{type(error).__name__}: {error}")
        lines = [line.strip()[:240] for line in text.splitlines() if line.strip()]
        evidence = list(dict.fromkeys(lines))
        if len(evidence) > 5:
            evidence = [*evidence[:3], "...", *evidence[-2:]]
        raise InputError(message, evidence=evidence, hint=hint) from error


def litert_model(content: bytes) -> Any:
    """LiteRT's `Interpreter` for a `.tflite` file, whose tensors are not allocated yet."""
    litert = installation.require("ai_edge_litert.interpreter", importers.TFLITE)
    return litert.Interpreter(
        model_content=content,
        # A delegate would keep the inner tensors to itself.
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )


def litert_interpreter(content: bytes) -> Any:
    """As `litert_model`, and ready to run. Every tensor can be read after an invoke."""
    interpreter = litert_model(content)
    interpreter.allocate_tensors()
    return interpreter
