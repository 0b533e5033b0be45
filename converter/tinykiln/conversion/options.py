"""The choices that a conversion takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

#: Numbers for the only input, or for every input; or numbers by input name.
PerInput = float | Sequence[float] | Mapping[str, float | Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    #: One sample's shape, for a model that leaves a dimension free.
    input_shape: PerInput | None = None
    #: The (low, high) that the model takes for 8-bit values of 0 and 255.
    input_range: PerInput | None = None
    #: The model takes `raw * input_scale + input_offset`; one number, or one for each channel.
    input_scale: PerInput | None = None
    input_offset: PerInput | None = None
    #: The CSV column that holds the label: its name, its number from 1, "first" or "last".
    label_column: str | None = None
    #: Stretch images of another size to the model's.
    resize: bool = False
    #: Samples to measure accuracy on, in any form that `data` takes.
    eval_data: Any = None
    #: Load Lambda layers, which run code from the model file.
    trust_code: bool = False
    #: A Python file that defines the model's custom layers. It is run, as are Lambda layers.
    custom_layers: str | PathLike[str] | None = None
    #: In percentage points and percent. Giving either replaces all the default limits.
    max_accuracy_drop: float | None = None
    min_agreement: float | None = None
