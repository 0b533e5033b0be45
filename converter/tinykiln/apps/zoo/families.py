"""Families of networks, and the variant that a size, an input and a class count pick from one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tinykiln.apps.zoo import networks
from tinykiln.apps.zoo.blueprint import Blueprint, Draft, Shape, VanishedError
from tinykiln.conversion.samples import describe
from tinykiln.errors import InputError

_WIDTHS = tuple(percent / 100 for percent in range(4, 101))
_DETECTOR_WIDTHS = tuple(step / 32 for step in range(1, 33))
_TCN_WIDTHS = tuple(step / 64 for step in range(2, 65))
_LONGEST_SIDE = 4096
_MOST_CHANNELS = 64
_MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Family:
    name: str
    draw: Callable[[Draft, float, int], Blueprint]
    #: What its size is called.
    size_name: str
    #: The sizes that `fit` chooses among, rising to that of the published network.
    sizes: Sequence[float]
    #: Whether it finds boxes, where the others classify the whole image.
    detects: bool = False
    #: Whether its input is rows of features or of readings, where the others take images.
    takes_rows: bool = False

    def check_input(self, shape: Shape) -> None:
        limits = _LONGEST_SIDE, _LONGEST_SIDE, _MOST_CHANNELS
        is_within = all(0 < side <= most for side, most in zip(shape, limits, strict=False))
        if self.takes_rows and not (is_within and len(shape) in (2, 3)):
            raise InputError(
                f"{describe(shape)} is not the rows of a window and the length of each",
                hint=f"Write it like 49x40. The most is {describe(limits[:2])}.",
            )
        if not self.takes_rows and not (is_within and len(shape) == 3):
            raise InputError(
                f"{describe(shape)} is not the height, width and channels of an image",
                hint=f"Write it like 96x96x3. The most is {describe(limits)}.",
            )


FAMILIES = {
    family.name: family
    for family in (
        Family("xception", networks.xception, "width", _WIDTHS),
        Family("mobilenet", networks.mobilenet, "alpha", _WIDTHS),
        Family("densenet", networks.densenet, "growth", range(1, 33)),
        Family("posture", networks.posture, "width", _WIDTHS),
        Family("posture-pooled", partial(networks.posture, pooled=True), "width", _WIDTHS),
        Family("yolov4-tiny", networks.yolov4_tiny, "width", _DETECTOR_WIDTHS, detects=True),
        Family("ds-cnn", networks.ds_cnn, "width", _WIDTHS, takes_rows=True),
        Family("tcn", networks.tcn, "width", _TCN_WIDTHS, takes_rows=True),
    )
}


def find_family(name: str) -> Family:
    if (family := FAMILIES.get(name.strip().lower().replace("_", "-"))) is None:
        raise InputError(f"unknown family {name!r}", hint=f"Use one of {', '.join(FAMILIES)}.")
    return family


@dataclass(frozen=True)
class Variant:
    """One network of the zoo, such as `Variant("xception", 0.25, (256, 144, 3), 8)`."""

    family: str
    size: float
    #: Height, width and channels; or for sound and logs, the rows and the length of each.
    input_shape: Shape
    classes: int

    def __post_init__(self) -> None:
        family = find_family(self.family)
        shape = self.input_shape
        if not 0 < self.size <= family.sizes[-1]:
            raise InputError(
                f"the {family.size_name} of {family.name} is above 0 and at most "
                f"{family.sizes[-1]:g}, not {self.size:g}"
            )
        if isinstance(family.sizes, range) and self.size % 1:
            raise InputError(f"the {family.size_name} of {family.name} is a whole number")
        family.check_input(shape)
        if family.detects and (shape[0] % 32 or shape[1] % 32):
            raise InputError(f"{family.name} takes sides that 32 divides, not {describe(shape)}")
        fewest = 1 if family.detects else 2
        if not fewest <= self.classes <= _MOST_CLASSES:
            raise InputError(
                f"{family.name} takes {fewest} to {_MOST_CLASSES:,} classes, not {self.classes}"
            )
        self.blueprint  # noqa: B018 - Drawing it shows whether the input is large enough.

    def __str__(self) -> str:
        family = find_family(self.family)
        return f"{family.name} {family.size_name} {self.size:g}"

    @cached_property
    def blueprint(self) -> Blueprint:
        try:
            return find_family(self.family).draw(Draft(self.input_shape), self.size, self.classes)
        except VanishedError:
            raise InputError(
                f"{describe(self.input_shape)} is too small for the strides of {self.family}",
                hint="Every family takes 32x32.",
            ) from None

    @property
    def parameters(self) -> int:
        return self.blueprint.parameters

    @property
    def macs(self) -> int:
        return self.blueprint.macs

    def build(self, seed: int = 0) -> Any:
        """An untrained `keras.Model`. This is what imports TensorFlow."""
        from tinykiln.apps.zoo.keras_model import build

        return build(self.blueprint, find_family(self.family).name, seed)
