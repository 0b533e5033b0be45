"""Keras and TensorFlow, imported without the notices that they print as they start."""

import os
from importlib import util

from tinykiln.conversion import installation

__all__ = ["keras", "tf"]

if util.find_spec("tensorflow") is None:
    raise installation.missing("TensorFlow", "building and training models")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

tf = installation.require("tensorflow")
keras = installation.require("keras")
