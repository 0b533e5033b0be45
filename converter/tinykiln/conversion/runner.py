"""Takes a model through the cache, the checks that need no runtime, and its importer's worker."""

import tempfile
from os import PathLike
from pathlib import Path

from tinykiln import progress
from tinykiln.conversion import cache, live, worker
from tinykiln.conversion.description import ModelDescription, describe
from tinykiln.conversion.inputs import InputOptions, check_window
from tinykiln.conversion.job import Conversion, Job, ModelFile
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.quantize import feed
from tinykiln.conversion.samples import DataSource, Shapes
from tinykiln.conversion.sources import KerasModel, importer_for
from tinykiln.conversion.states import state_name
from tinykiln.errors import InputError


def quantize(
    model: str | PathLike[str] | KerasModel,
    data: DataSource,
    eval_data: DataSource | None,
    options: ConvertOptions,
    saving: int | None = 0,
) -> Conversion:
    """The result does not depend on the accuracy limits, which are the caller's to enforce."""
    inputs = InputOptions.of(options, model)
    script = None if options.custom_layers is None else Path(options.custom_layers).absolute()
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
        scratch = Path(folder)
        if isinstance(model, str | PathLike):
            trusted = options.trust_code or script is not None
            file = ModelFile(Path(model).absolute(), str(model), trusted, script)
        else:
            file = live.save(model, scratch, script)
        with progress.task(f"Quantizing {file.name}"):
            job = Job(file, data, eval_data, inputs, saving)
            return cache.cached(job, scratch, _check_and_run)


def _check_and_run(job: Job, scratch: Path) -> Conversion:
    _check_samples(job)
    return run(job, scratch)


def _check_samples(job: Job) -> None:
    """Refuses options and data that do not suit the model's file, before TensorFlow starts."""
    description = describe(job.model)
    if description is None or description.input_shapes is None:
        return
    shapes = job.inputs.shapes(description.input_shapes)
    if _may_pass_state(description, shapes):
        # Which inputs take samples shows only once the model is traced.
        return
    steps = job.inputs.preprocessing(shapes)
    stateful = any(layer["config"].get("stateful") for layer in description.layers)
    data = job.data.read(shapes, job.inputs.headings, stateful=stateful, window=job.inputs.window)
    check_window(data.window, steps)
    eval_data = None
    if job.eval_data:
        headings = job.inputs.headings or data.headings
        window = job.inputs.window.settled_as(data.window)
        eval_data = job.eval_data.read(shapes, headings, stateful=stateful, window=window)
    if not stateful:
        # How many samples are measured depends on the graph, but those that calibrate do not.
        calibration = feed.split_samples(data, eval_data, feed.MOST_MEASURED).calibration
        feed.check(calibration, job.inputs.eight_bit(shapes), {})


def _may_pass_state(description: ModelDescription, shapes: Shapes) -> bool:
    gives_state = any(
        layer["config"].get("return_state") or layer["class_name"].endswith("Cell")
        for layer in description.layers
    )
    return len(shapes) > 1 and (gives_state or any(state_name(name) for name in shapes))


def run(job: Job, scratch: Path) -> Conversion:
    """Converts the model in a worker, with the importer for its format."""
    importer = importer_for(job.model.path)
    if importer is None:
        raise InputError(f"{job.model.name} was replaced while it was being converted")
    conversion: Conversion = worker.call(importer, job, scratch)
    return conversion
