"""Keras and TensorFlow, imported without the notices that they print as they start."""

import os
from importlib import util

from tinykiln.errors import ToolError

__all__ = ["keras", "tf"]

if util.find_spec("tensorflow") is None:
    raise ToolError(
        "building and training models needs TensorFlow, which is not installed",
        hint="Install it with: pip install 'tinykiln[keras]'",
    )
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
import tensorflow as tf
