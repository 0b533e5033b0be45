"""From a camera's frame to the pixels that a model takes, on the host exactly as in the C.

Each of the model's pixels is the rounded mean of a box of the camera's. The mean is taken of the
camera's own components, and only then converted to the model's colours.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.conversion.samples.dataset import describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array


class PixelFormat(NamedTuple):
    #: Formats of one family differ only in the order of their bytes.
    family: Literal["rgb565", "yuv422", "rgb888", "grey"]
    #: The bytes of the fewest pixels that can be read by themselves, and how many pixels those are.
    group_bytes: int
    group_pixels: int = 1
    #: Whether the two bytes of a pixel are swapped: the high byte, or the colour, comes first.
    swapped: bool = False

    @property
    def pixel_bytes(self) -> int:
        return self.group_bytes // self.group_pixels


FORMATS = {
    "rgb565le": PixelFormat("rgb565", 2),
    "rgb565be": PixelFormat("rgb565", 2, swapped=True),
    "yuyv": PixelFormat("yuv422", 4, 2),
    "uyvy": PixelFormat("yuv422", 4, 2, swapped=True),
    "rgb888": PixelFormat("rgb888", 3),
    "grey": PixelFormat("grey", 1),
}
#: Names that leave the order of the bytes open, and how to settle it.
_AMBIGUOUS = {
    "rgb565": "Say which byte comes first: rgb565be for the high one, or rgb565le for the low one.",
    "yuv422": "Say which byte comes first: yuyv for brightness, or uyvy for colour.",
}
#: The bytes of a line must be countable in an `int` of 16 bits.
_LONGEST_SIDE = 8192
#: Scaling the sum of this many pixels cannot overflow 32 bits.
_LARGEST_BOX = 65536
#: The share of the bytes of a test frame that are random.
_NOISY_SHARE = 0.25

_SIZE = r"(?P<width>[0-9]{1,9})\s*[x\u00d7]\s*(?P<height>[0-9]{1,9})"
_CAMERA = re.compile(rf"{_SIZE}\s*:\s*(?P<format>\w+)")
_CROP = re.compile(rf"{_SIZE}(\s*\+\s*(?P<left>[0-9]{{1,9}})\s*\+\s*(?P<top>[0-9]{{1,9}}))?")

# The colour matrices of JPEG (ITU-R BT.601 at full range), with 16 bits of fraction.
_TO_YUV = np.array([[19595, 38470, 7471], [-11059, -21709, 32768], [32768, -27439, -5329]])
_TO_RGB = np.array([[65536, 0, 91881], [65536, -22554, -46802], [65536, 116130, 0]])
_NO_COLOUR = np.array([0, 128, 128])
#: The greatest value of red, green and blue in RGB565, and where each lies in the pixel.
_RGB565_MASKS = np.array([31, 63, 31])
_RGB565_SHIFTS = np.array([11, 5, 0])


class Crop(NamedTuple):
    width: int
    height: int
    left: int
    top: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    def __str__(self) -> str:
        return f"{self.width}x{self.height}+{self.left}+{self.top}"


@dataclass(frozen=True)
class Camera:
    """The frames that a camera delivers, and the part of them that the model is to see."""

    width: int
    height: int
    #: A key of `FORMATS`.
    format: str
    #: None is the largest part in the middle that has the model's proportions.
    crop: Crop | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(
                f"--camera has no format called {self.format!r}",
                hint=_AMBIGUOUS.get(self.format, f"Use one of {', '.join(FORMATS)}."),
            )
        if not (0 < self.width <= _LONGEST_SIDE and 0 < self.height <= _LONGEST_SIDE):
            raise InputError(f"--camera takes a width and a height from 1 to {_LONGEST_SIDE:,}")
        if self.width % self.layout.group_pixels:
            raise InputError(
                f"the pixels of {self.format} come in pairs, and a width of {self.width} is odd"
            )
        crop = self.crop
        if crop and (min(crop) < 0 or crop.right > self.width or crop.bottom > self.height):
            raise InputError(
                f"--crop {crop.width}x{crop.height} does not lie in a frame of "
                f"{self.width}x{self.height}",
                evidence=[f"it starts at column {crop.left} and line {crop.top}"],
            )

    @classmethod
    def of(cls, camera: str | None, crop: str | None, recorded: Self | None = None) -> Self | None:
        """Reads the text of `--camera` and `--crop`, which replace what a model has `recorded`."""
        chosen = recorded if camera is None else cls._named(camera)
        if chosen is None:
            if crop is not None:
                raise InputError("--crop needs --camera, which gives the frame to crop")
            return None
        if crop is not None:
            return replace(chosen, crop=_crop(crop, chosen.width, chosen.height))
        if recorded and (recorded.width, recorded.height) == (chosen.width, chosen.height):
            return replace(chosen, crop=recorded.crop)
        return chosen

    @classmethod
    def _named(cls, camera: str) -> Self | None:
        if str(camera).strip().lower() == "none":
            return None
        match = _CAMERA.fullmatch(str(camera).strip().lower())
        if match is None:
            raise InputError(
                f"cannot read --camera {camera!r}",
                hint="Give the width, the height and the format, like 320x240:rgb565be, or none.",
            )
        name = match["format"].replace("gray", "grey")
        return cls(int(match["width"]), int(match["height"]), name)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}:{self.format}"

    @property
    def layout(self) -> PixelFormat:
        return FORMATS[self.format]

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """The lines of a frame, the pixels of a line, and the bytes of a pixel."""
        return self.height, self.width, self.layout.pixel_bytes

    def view(self, shape: tuple[int, ...]) -> "CameraView":
        """How it fills an input of which one sample has this shape."""
        pixels = (*shape, 1) if len(shape) == 2 else shape[-3:]
        if len(pixels) != 3 or pixels[2] not in (1, 3) or max(shape[:-3], default=1) > 1:
            raise InputError(
                f"--camera needs an image as the model's first input, which is {describe(shape)}",
                hint="It fills an input of height x width x 3 or 1. For any other, convert the "
                "rows in your firmware, and use --row-input alone.",
            )
        height, width, channels = pixels
        crop = self.crop or self._middle(width, height)
        if crop.width < width or crop.height < height:
            given = f"--crop {crop}" if self.crop else f"--camera {self}"
            raise InputError(
                f"{given} is smaller than the model's input, which is {width} wide and {height} "
                "high",
                hint="A frame is only ever scaled down. Sizes are written as width x height.",
            )
        view = CameraView(self, crop, height, width, channels)
        if view.largest_box > _LARGEST_BOX:
            raise InputError(
                f"each pixel of the model's input would be the mean of {view.largest_box:,} of the "
                f"camera's, and at most {_LARGEST_BOX:,} can be summed",
                hint="Give a smaller --crop.",
            )
        return view

    def _middle(self, width: int, height: int) -> Crop:
        crop_width = min(self.width, self.height * width // height)
        crop_height = min(self.height, self.width * height // width)
        return _centred(crop_width, crop_height, self.width, self.height)

    def frame_of(self, picture: Array) -> Array:
        """The bytes that it would deliver for a picture of its own size, in RGB or in grey."""
        rgb = np.broadcast_to(picture.astype(np.int64), (self.height, self.width, 3))
        layout = self.layout
        if layout.family == "rgb888":
            frame = rgb
        elif layout.family == "grey":
            frame = _transformed(rgb, _TO_YUV[:1])
        elif layout.family == "rgb565":
            pixels = ((rgb >> [3, 2, 3]) << _RGB565_SHIFTS).sum(axis=2)
            frame = np.stack([pixels & 0xFF, pixels >> 8], axis=2)
        else:
            yuv = _transformed(rgb, _TO_YUV, _NO_COLOUR)
            shared = (yuv[:, 0::2, 1:] + yuv[:, 1::2, 1:] + 1) // 2
            frame = np.stack([yuv[..., 0], shared.reshape(self.height, self.width)], axis=2)
        return np.asarray(frame[..., ::-1] if layout.swapped else frame, np.uint8)

    def components(self, frame: Array) -> Ints:
        """The red, green and blue of each pixel as they are stored, its Y, U and V, or its grey."""
        layout = self.layout
        values = frame.reshape(self.frame_shape).astype(np.int64)
        if layout.swapped:
            values = values[..., ::-1]
        if layout.family == "rgb565":
            pixels = values[..., :1] | values[..., 1:] << 8
            return np.asarray(pixels >> _RGB565_SHIFTS & _RGB565_MASKS)
        if layout.family == "yuv422":
            shared = values[..., 1].reshape(self.height, -1, 2).repeat(2, axis=1)
            return np.concatenate([values[..., :1], shared], axis=2)
        return values


@dataclass(frozen=True)
class CameraView:
    """A camera, with the part of its frame that makes an image of some size."""

    camera: Camera
    crop: Crop
    height: int
    width: int
    channels: int

    @cached_property
    def _row_edges(self) -> Ints:
        """Where in the crop each row's box starts, and then where the last one ends."""
        return np.arange(self.height + 1) * self.crop.height // self.height

    @cached_property
    def _column_edges(self) -> Ints:
        return np.arange(self.width + 1) * self.crop.width // self.width

    @property
    def box_width(self) -> int:
        """The columns of the narrowest box."""
        return self.crop.width // self.width

    @property
    def spare_columns(self) -> int:
        """How many of a row's boxes are one column wider than that."""
        return self.crop.width % self.width

    @property
    def largest_box(self) -> int:
        """The most of the camera's pixels that make one of the image's."""
        return int(np.diff(self._row_edges).max() * np.diff(self._column_edges).max())

    def pixels(self, frame: Array) -> Array:
        """The image that the bytes of a frame give, with values from 0 to 255."""
        crop = self.crop
        family = self.camera.layout.family
        cropped = self.camera.components(frame)[crop.top : crop.bottom, crop.left : crop.right]
        sums = np.add.reduceat(cropped, self._row_edges[:-1], axis=0)
        sums = np.add.reduceat(sums, self._column_edges[:-1], axis=1)
        counts = np.outer(np.diff(self._row_edges), np.diff(self._column_edges))[..., None]
        if family == "rgb565":
            sums = sums * 255
            counts = counts * _RGB565_MASKS
        means = (sums + counts // 2) // counts

        if family == "grey" or (family == "yuv422" and self.channels == 1):
            means = means[..., :1].repeat(self.channels, axis=2)
        elif family == "yuv422":
            means = _transformed(means - _NO_COLOUR, _TO_RGB)
        elif self.channels == 1:
            means = _transformed(means, _TO_YUV[:1])
        return np.asarray(means, np.uint8)

    def frame_of(self, sample: Array) -> Array:
        """The frame that a sample stands for.

        It may be a frame already, or a picture of the camera's size. One of the image's size is
        enlarged to fill the crop, and its edges fill the rest of the frame.
        """
        camera = self.camera
        if sample.shape == camera.frame_shape:
            return sample.astype(np.uint8)
        if sample.shape[:2] == (self.height, self.width):
            rows = _boxes(self._row_edges + self.crop.top, camera.height)
            columns = _boxes(self._column_edges + self.crop.left, camera.width)
            sample = sample[rows][:, columns]
        return camera.frame_of(sample)

    def noise(self, generator: np.random.Generator) -> Array:
        """A frame to test with. Noise would average to grey, so it lies over a random image."""
        image = generator.integers(0, 256, (self.height, self.width, 3))
        frame = self.frame_of(image)
        is_noise = generator.random(frame.shape) < _NOISY_SHARE
        return np.where(is_noise, generator.integers(0, 256, frame.shape, np.uint8), frame)


def _boxes(edges: Ints, size: int) -> Ints:
    """For each of `size` positions, the number of the box that it is in or is nearest to."""
    return np.searchsorted(edges[1:-1], np.arange(size), side="right")


def _transformed(values: Ints, matrix: Ints, offset: Ints | int = 0) -> Ints:
    return np.asarray(np.clip(((values @ matrix.T + 32768) >> 16) + offset, 0, 255))


def _centred(width: int, height: int, frame_width: int, frame_height: int) -> Crop:
    return Crop(width, height, (frame_width - width) // 2, (frame_height - height) // 2)


def _crop(text: str, frame_width: int, frame_height: int) -> Crop:
    match = _CROP.fullmatch(str(text).strip().lower())
    if match is None:
        raise InputError(
            f"cannot read --crop {text!r}",
            hint="Give the width and the height, like 192x192 for the middle of the frame, or "
            "192x192+64+0 with the left and top edges.",
        )
    crop = _centred(int(match["width"]), int(match["height"]), frame_width, frame_height)
    if match["left"]:
        crop = crop._replace(left=int(match["left"]), top=int(match["top"]))
    return crop
