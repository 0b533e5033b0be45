"""Trains a Keras model on labelled data. Importing this package does not load TensorFlow."""

from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.data import Subset, TrainingData
from tinykiln.apps.training.epoch import Epoch
from tinykiln.apps.training.night import night_vision
from tinykiln.apps.training.split import DataSplit, split

__all__ = ["DataSplit", "Epoch", "Subset", "TrainOptions", "TrainingData", "night_vision", "split"]
