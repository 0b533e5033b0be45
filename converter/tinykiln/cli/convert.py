"""`convert`, and the model and conversion options that every other command shares with it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tinykiln.cli.console import Json, console
from tinykiln.errors import InputError

if TYPE_CHECKING:
    from tinykiln.api.convert import ConvertOptions, Model


def _option(metavar: str, text: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **settings)


@dataclass(frozen=True)
class ModelSource:
    """The command line's words for a model. `takes_model` makes each field a parameter."""

    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A .keras, .h5, SavedModel or int8 .tflite."),
    ]
    data: Annotated[
        Path | None, _option("PATH", "Samples: .npy, .npz, .csv or a folder of images.")
    ] = None
    eval_data: Annotated[
        Path | None, _option("PATH", "Measure accuracy on these, and calibrate on all of --data.")
    ] = None
    input_shape: Annotated[
        list[str] | None,
        _option("[NAME=]HxWxC", "One sample's shape, if the model leaves it free."),
    ] = None
    input_range: Annotated[
        list[str] | None, _option("[NAME=]LOW:HIGH", "What the model takes for raw 0 and 255.")
    ] = None
    input_scale: Annotated[
        list[str] | None, _option("[NAME=]S,...", "The model takes raw * scale + offset.")
    ] = None
    input_offset: Annotated[
        list[str] | None, _option("[NAME=]O,...", "Like the scale, one value or one a channel.")
    ] = None
    label_column: Annotated[
        str | None, _option("COLUMN", "The CSV label: a name, a number, first or last.")
    ] = None
    resize: Annotated[
        bool, typer.Option("--resize", help="Stretch images to the model's size.")
    ] = False
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Load Lambda layers, which run code.")
    ] = False
    custom_layers: Annotated[
        Path | None, _option("FILE.py", "Run this file for the model's custom layers.")
    ] = None
    max_accuracy_drop: Annotated[
        float | None, _option("POINTS", "Fail if int8 loses more accuracy than this.")
    ] = None
    min_agreement: Annotated[
        float | None, _option("PERCENT", "Fail if int8 agrees with float less often than this.")
    ] = None
    project: Annotated[
        Path | None, _option("FILE", "Take defaults from this, not from ./tinykiln.toml.")
    ] = None
    no_project: Annotated[bool, typer.Option("--no-project", help="Read no such file.")] = False

    def options(self) -> "ConvertOptions":
        from tinykiln.api.convert import ConvertOptions

        return ConvertOptions(
            input_shape=_per_input(self.input_shape, "--input-shape", "x", "96x96x3"),
            input_range=_per_input(self.input_range, "--input-range", ":", "-1:1"),
            input_scale=_per_input(self.input_scale, "--input-scale", ",", "1/4096"),
            input_offset=_per_input(self.input_offset, "--input-offset", ",", "0,0,-1"),
            label_column=self.label_column,
            resize=self.resize,
            eval_data=self.eval_data,
            trust_code=self.trust_code,
            custom_layers=self.custom_layers,
            max_accuracy_drop=self.max_accuracy_drop,
            min_agreement=self.min_agreement,
        )

    def load(self) -> "Model":
        from tinykiln.api.convert import load_model

        return load_model(self.model, self.data, self.options())


def _per_input(
    texts: list[str] | None, option: str, separator: str, example: str
) -> list[float] | dict[str, list[float]] | None:
    named = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            parts = value.lower().replace(",", separator).split(separator)
            fractions = [part.partition("/") for part in parts]
            named[name] = [float(top) / float(bottom or 1) for top, _, bottom in fractions]
        except (ValueError, ZeroDivisionError):
            raise InputError(
                f"cannot read {option} {text}", hint=f"Write it like {option} {example}."
            ) from None
    return named[""] if named.keys() == {""} else named or None


def takes_model(command: Callable[..., None], required: bool = True) -> Callable[..., None]:
    """Puts MODEL and the conversion options in place of a command's `source: ModelSource`."""
    model, *shared = inspect.signature(ModelSource).parameters.values()
    model = model if required else model.replace(default=None)
    own = inspect.signature(command, eval_str=True).parameters
    parameters = [model, *(each for name, each in own.items() if name != "source"), *shared]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        source = ModelSource(**{each.name: values.pop(each.name) for each in (model, *shared)})
        command(source=source, **values)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def accuracy(model: "Model") -> tuple[list[str], Mapping[str, object]]:
    """What quantizing cost, in short, for `Console.report`."""
    if model.report is None:
        return [], {}
    return model.report.summary(), {"accuracy": model.report.as_dict()}


@takes_model
def convert(
    source: ModelSource,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The .tflite file to write.")
    ],
    as_json: Json = False,
) -> None:
    """Quantize a Keras model to fully-int8 TFLite, and report what that cost."""
    from tinykiln.api.convert import convert
    from tinykiln.conversion.accuracy import AccuracyError

    with console(as_json) as out:
        try:
            model = convert(source.model, source.data, output, source.options())
        except AccuracyError as error:
            out.report(error.report.details(), {"accuracy": error.report.as_dict()})
            raise
        out.report(*accuracy(model))
        size = len(model.graph.source)
        lines = [*(model.report.details() if model.report else ()), f"wrote {output}: {size:,} B"]
        out.report(lines, {"output": str(output), "bytes": size})
