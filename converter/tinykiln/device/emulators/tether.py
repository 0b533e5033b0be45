"""A script that becomes the command in its arguments, and kills that when standard input closes.

It is for an emulator that would otherwise outlive a run that was killed. It must be started as the
leader of a process group, with a pipe from the run as its standard input.
"""

import os
import signal
import sys

if __name__ == "__main__":
    if os.fork() == 0:
        sys.stdin.buffer.read()
        os.killpg(os.getpgrp(), signal.SIGKILL)
    os.execv(sys.argv[1], sys.argv[1:])
