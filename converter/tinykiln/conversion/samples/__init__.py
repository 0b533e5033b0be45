"""Users' data, in any format and of any size, to the samples that a model takes."""

from tinykiln.conversion.samples.camera import Camera, CameraView
from tinykiln.conversion.samples.columns import unclear_label
from tinykiln.conversion.samples.dataset import Dataset, Shapes, describe
from tinykiln.conversion.samples.layout import Layout
from tinykiln.conversion.samples.preprocessing import (
    FixedPoint,
    Preprocessing,
    clipped_share,
    dequantize,
    fixed_point,
    require_eight_bit,
)
from tinykiln.conversion.samples.record import Record
from tinykiln.conversion.samples.recording import Recording
from tinykiln.conversion.samples.sample import (
    Sample,
    quantized,
    quantized_pixels,
    quantized_rows,
    random_samples,
    sample_of,
    stream_samples,
)
from tinykiln.conversion.samples.source import DataLike, DataSource
from tinykiln.conversion.samples.windowing import Windowing, WindowRequest

__all__ = [
    "Camera",
    "CameraView",
    "DataLike",
    "DataSource",
    "Dataset",
    "FixedPoint",
    "Layout",
    "Preprocessing",
    "Record",
    "Recording",
    "Sample",
    "Shapes",
    "WindowRequest",
    "Windowing",
    "clipped_share",
    "dequantize",
    "describe",
    "fixed_point",
    "quantized",
    "quantized_pixels",
    "quantized_rows",
    "random_samples",
    "require_eight_bit",
    "sample_of",
    "stream_samples",
    "unclear_label",
]
