"""Runs models in the wheel with arenas of given sizes. One too small crashes, so each is forked."""

import os
import pickle
import resource
import sys

from tflite_micro import runtime


def is_exact(model, arena, inputs, outputs):
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena)
    for index, value in enumerate(inputs):
        interpreter.set_input(value, index)
    interpreter.invoke()
    return outputs == [interpreter.get_output(index).tobytes() for index in range(len(outputs))]


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for attempt in pickle.load(sys.stdin.buffer):
        if not (child := os.fork()):
            os.dup2(2, 1)
            os._exit(0 if is_exact(*attempt) else 1)
        print(os.waitpid(child, 0)[1], flush=True)


if __name__ == "__main__":
    main()
