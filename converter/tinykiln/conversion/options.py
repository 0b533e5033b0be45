"""The options of every call that takes a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any

from tinykiln.options import FilePath, Heading, InputNumbers, Number, Option, Switch, Text, Words

#: Numbers for the only input, or for every input; or numbers by input name.
PerInput = float | Sequence[float] | Mapping[str, float | Sequence[float]]

#: `fit` takes these two without the rest.
Resize = Annotated[bool, Option(Heading.DATA, Switch(), "Stretch images to the model's size.")]
MinAccuracy = Annotated[
    float | None,
    Option(
        Heading.ACCURACY,
        Number("PERCENT", "90"),
        "Fail if the int8 model gets less of the labelled data right.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """How a model and its samples are read, and how much accuracy quantizing may cost."""

    input_shape: Annotated[
        PerInput | None,
        Option(
            Heading.CONVERSION,
            InputNumbers("HxWxC", "96x96x3", separator="x"),
            "The shape of one sample, if the model leaves a dimension free.",
        ),
    ] = None
    input_range: Annotated[
        PerInput | None,
        Option(
            Heading.CONVERSION,
            InputNumbers("LOW:HIGH", "-1:1", separator=":"),
            "What the model takes for raw values of 0 and 255.",
        ),
    ] = None
    input_scale: Annotated[
        PerInput | None,
        Option(
            Heading.CONVERSION,
            InputNumbers("S,...", "1/4096"),
            "The model takes raw * scale + offset. Give one value, or one for each channel.",
        ),
    ] = None
    input_offset: Annotated[
        PerInput | None,
        Option(
            Heading.CONVERSION,
            InputNumbers("O,...", "0,0,-1"),
            "The offset in that sum: one value, or one for each channel.",
        ),
    ] = None
    label_column: Annotated[
        str | None,
        Option(
            Heading.DATA,
            Text("COLUMN"),
            "Where the labels are: a CSV column (its heading, its number from 1, first or last), "
            "an .npz array, a level of subfolders, or none.",
        ),
    ] = None
    ignore_column: Annotated[
        str | None,
        Option(Heading.DATA, Text("COLUMN,..."), "The CSV columns to leave out, or none."),
    ] = None
    resize: Resize = False
    #: From Python, it may have any form that `data` takes.
    eval_data: Annotated[
        Any,
        Option(
            Heading.DATA,
            FilePath("PATH"),
            "Measure accuracy on these samples, and calibrate on all of --data.",
        ),
    ] = None
    trust_code: Annotated[
        bool,
        Option(
            Heading.CONVERSION,
            Switch(),
            "Let Lambda layers run, and any script or runtime that tinykiln.toml names.",
            runs_code=True,
        ),
    ] = False
    custom_layers: Annotated[
        str | PathLike[str] | None,
        Option(
            Heading.CONVERSION,
            FilePath("FILE.py"),
            "Run this file for the model's custom layers. Lambda layers then load too.",
            runs_code=True,
        ),
    ] = None
    max_accuracy_drop: Annotated[
        float | None,
        Option(
            Heading.ACCURACY, Number("POINTS", "2"), "Fail if int8 loses more accuracy than this."
        ),
    ] = None
    min_agreement: Annotated[
        float | None,
        Option(
            Heading.ACCURACY,
            Number("PERCENT", "95"),
            "Fail if int8 agrees with float less often than this.",
        ),
    ] = None
    min_accuracy: MinAccuracy = None
    accept: Annotated[
        Sequence[str],
        Option(
            Heading.ACCURACY,
            Words("RULE"),
            "Pass a model that breaks this rule: range, coverage, values, decisions, accuracy, "
            "agreement, or all.",
        ),
    ] = ()
