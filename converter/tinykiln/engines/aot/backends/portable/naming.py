"""Names for generated assembly functions."""

import hashlib


def function_name(kind: str, function: object) -> str:
    """A name that depends only on a function's fields, so that equal functions have one name."""
    return f"{kind}_{hashlib.sha256(repr(function).encode()).hexdigest()[:6]}"
