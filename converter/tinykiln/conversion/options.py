"""The options of every call that takes a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal, get_args

from tinykiln.errors import InputError
from tinykiln.features.settings import FrontEndKind
from tinykiln.options import (
    FilePath,
    Heading,
    InputNumbers,
    Integer,
    Number,
    OneOf,
    Option,
    Quantity,
    Switch,
    Text,
    Words,
)

#: Numbers for the only input, or for every input; or numbers by input name.
PerInput = float | Sequence[float] | Mapping[str, float | Sequence[float]]
WeightBits = Literal[8, 4, "auto"]

_MILLISECONDS = {"ms": 1, "s": 1000}

# `fit` takes these without the rest.
Features = Annotated[
    FrontEndKind | None,
    Option(Heading.STREAMS, OneOf(FrontEndKind), "Put this front end ahead of the model."),
]
SampleRate = Annotated[
    int | None,
    Option(
        Heading.STREAMS,
        Quantity("HZ", "16000 or 16kHz", {"hz": 1, "k": 1000, "khz": 1000}, whole=True),
        "The rate of the device's PCM or readings. WAV files are resampled to it.",
    ),
]
Frame = Annotated[
    float | None,
    Option(
        Heading.STREAMS,
        Quantity("MS", "30", _MILLISECONDS),
        "The milliseconds of sound that make a row of features.",
    ),
]
Hop = Annotated[
    float | None,
    Option(
        Heading.STREAMS,
        Quantity("MS", "20", _MILLISECONDS),
        "The milliseconds from one frame to the next.",
    ),
]
Stride = Annotated[
    int | None,
    Option(
        Heading.STREAMS,
        Integer(),
        "The lines of a log, or frames of sound, between one window and the next.",
    ),
]
LabelColumn = Annotated[
    str | None,
    Option(
        Heading.DATA,
        Text("COLUMN"),
        "Where the labels are: a CSV column (its heading, its number from 1, first or last), "
        "an .npz array, a level of subfolders, or none.",
    ),
]
IgnoreColumn = Annotated[
    str | None,
    Option(Heading.DATA, Text("COLUMN,..."), "The CSV columns to leave out, or none."),
]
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
    features: Features = None
    sample_rate: SampleRate = None
    frame: Frame = None
    hop: Hop = None
    stride: Stride = None
    class_names: Annotated[
        Sequence[str],
        Option(Heading.CONVERSION, Words("NAME,..."), "The model's classes, in its own order."),
    ] = ()
    label_column: LabelColumn = None
    ignore_column: IgnoreColumn = None
    resize: Resize = False
    camera: Annotated[
        str | None,
        Option(
            Heading.CONVERSION,
            Text("WxH:FORMAT"),
            "Push takes a camera's rows, and --data is seen through it. The format is rgb565be, "
            "rgb565le, yuyv, uyvy, rgb888 or grey. none drops the camera that a model records.",
        ),
    ] = None
    crop: Annotated[
        str | None,
        Option(
            Heading.CONVERSION,
            Text("WxH[+X+Y]"),
            "The part of the camera's frame to scale down. By default the largest that fits.",
        ),
    ] = None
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
    weight_bits: Annotated[
        WeightBits,
        Option(
            Heading.CONVERSION,
            OneOf(WeightBits),
            "The bits of a weight. auto gives 4 to as few layers as make the model fit in flash.",
        ),
    ] = 8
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

    def __post_init__(self) -> None:
        choices = {str(choice): choice for choice in get_args(WeightBits)}
        if str(self.weight_bits) not in choices:
            raise InputError(f"--weight-bits is 8, 4 or auto, not {self.weight_bits!r}")
        object.__setattr__(self, "weight_bits", choices[str(self.weight_bits)])
