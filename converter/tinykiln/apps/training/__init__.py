"""Labelled data and a Keras model, to a trained one. Importing this loads no TensorFlow."""

from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.course import Course, Part
from tinykiln.apps.training.night import night_vision
from tinykiln.apps.training.options import Epoch
from tinykiln.apps.training.split import Split, split

__all__ = ["Course", "Epoch", "Part", "Split", "TrainOptions", "night_vision", "split"]
