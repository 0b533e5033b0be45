"""What quantizing cost a model, and whether that is too much. See docs/accuracy.md.

`verdict.py` applies the rules. `values.py`, `decisions.py` and `coverage.py` each describe theirs.

A model whose weights are still as Keras's or PyTorch's initializers left them, or an untrained file
from `fit`, has no accuracy to lose. It can be sized with `check` on any varied samples, even noise,
and the report says that it is untrained. `coverage`, the default `accuracy` limit and the trial of
other input ranges do not apply to it, and `values` asks only that int8 can hold the size of each
kind. An output that a `Rescaling` layer scales is judged in full, since training will not mend it.
"""

from tinykiln.conversion.accuracy.classifier import Form, Truth
from tinykiln.conversion.accuracy.compare import Comparison, labelled_output
from tinykiln.conversion.accuracy.layers import layer_errors
from tinykiln.conversion.accuracy.limits import AccuracyError, AccuracyLimits
from tinykiln.conversion.accuracy.measured import MeasuredAccuracy, measure
from tinykiln.conversion.accuracy.report import (
    AccuracyReport,
    AccuracyRule,
    Classification,
    Finding,
    LayerError,
    Output,
)
from tinykiln.conversion.accuracy.verdict import Verdict, judge

__all__ = [
    "AccuracyError",
    "AccuracyLimits",
    "AccuracyReport",
    "AccuracyRule",
    "Classification",
    "Comparison",
    "Finding",
    "Form",
    "LayerError",
    "MeasuredAccuracy",
    "Output",
    "Truth",
    "Verdict",
    "judge",
    "labelled_output",
    "layer_errors",
    "measure",
]
