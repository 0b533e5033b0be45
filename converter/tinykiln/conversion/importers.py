"""The importers, each of which hands the quantizer the float models of one family of formats."""

from dataclasses import dataclass

from tinykiln.errors import InputError, TinykilnError, ToolError


@dataclass(frozen=True)
class Importer:
    """How one kind of model is converted, and what must be installed for that."""

    #: The function from a `Job` to a `Conversion`, as `module:name`. It runs in the worker.
    function: str
    #: The library that runs the original model, as messages name it.
    runtime: str
    #: The extra of pyproject.toml that installs `modules`.
    extra: str
    modules: tuple[str, ...]
    #: What to try if the runtime crashes on a model.
    after_a_crash: str
    #: What such a crash is reported as.
    crash: type[TinykilnError] = ToolError


KERAS = Importer(
    function="tinykiln.conversion.keras.original:convert",
    runtime="TensorFlow",
    extra="keras",
    modules=("tensorflow", "keras"),
    after_a_crash="Replace the layer that it names, if any, "
    "or save the model again with this Keras.",
)
TFLITE = Importer(
    function="tinykiln.conversion.tflite.original:convert",
    runtime="LiteRT",
    extra="litert",
    modules=("ai_edge_litert",),
    after_a_crash="The file may be corrupt. Copy or convert the model again.",
    # LiteRT trusts much of what a file says, so it is a damaged file that crashes it.
    crash=InputError,
)
ONNX = Importer(
    function="tinykiln.conversion.onnx.original:convert",
    runtime="ONNX Runtime",
    extra="onnx",
    modules=("onnx", "onnxruntime", "ai_edge_litert"),
    after_a_crash="The file may be corrupt. Copy or export the model again.",
)
