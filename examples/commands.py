"""What the examples share: their options, and a way to show each command as it runs."""

import argparse
import contextlib
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from tinykiln.cli import app


def tinykiln(command: str, status: int = 0) -> None:
    """In this process, so that TensorFlow loads once. Any other exit status ends the example."""
    print(f"\n$ tinykiln {command}", flush=True)
    found = app(shlex.split(command), prog_name="tinykiln", standalone_mode=False) or 0
    if found != status:
        raise SystemExit(found or 1)


def photograph(
    picture: Image.Image, size: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    """A drawing as a small camera would see it, in some light and with some noise."""
    pixels = np.atleast_3d(picture.resize(size, Image.Resampling.BOX)) * random.uniform(0.8, 1.1)
    return np.clip(pixels + random.normal(0, 3, pixels.shape), 0, 255).astype(np.uint8)


def save_folders(root: str, images: Iterable[tuple[str, np.ndarray]]) -> None:
    """A subfolder for each class."""
    for number, (label, pixels) in enumerate(images):
        Path(root, label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(root, label, f"{number:04}.png"))


def start(name: str, run: Callable[[bool], None]) -> None:
    parser = argparse.ArgumentParser(f"python -m examples.{name}")
    parser.add_argument("--quick", action="store_true", help="the shortened form that CI runs")
    quick = parser.parse_args().quick
    folder = Path("build", f"{name}_quick" if quick else name)
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Working in {folder}. The data is generated, and no real board is used.")
    with contextlib.chdir(folder):
        run(quick)
