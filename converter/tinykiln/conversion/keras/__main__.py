"""Takes a pickled job on standard input, and pickles the answer to the file that is named."""

import os
import pickle
import sys
from pathlib import Path

from tinykiln.conversion.job import Conversion
from tinykiln.conversion.quantize.pipeline import convert
from tinykiln.errors import TinykilnError

answer: Conversion | TinykilnError
try:
    answer = convert(pickle.load(sys.stdin.buffer))
except TinykilnError as error:
    answer = error
Path(sys.argv[1]).write_bytes(pickle.dumps(answer))
# TensorFlow takes a second to shut down.
os._exit(0)
