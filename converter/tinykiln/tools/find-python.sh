#!/bin/sh
# Prints the Python that the Makefile should use: find-python.sh [oldest|newest]
#
# With no argument that is python3 if TensorFlow supports it, and otherwise the newest one that
# TensorFlow does support. If there is none, it is any that tinykiln itself runs on, or nothing.
# This is a shell script because the system's Python may be too old to run ours.

PYTHONPATH=$(cd "$(dirname "$0")/../.." && pwd)
export PYTHONPATH

candidates() (
    echo python3
    echo python
    IFS=:
    for folder in $PATH; do
        printf '%s\n' "$folder"/python3.[0-9][0-9]
    done
    # pyenv and uv keep versions that are not on PATH.
    printf '%s\n' "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.[0-9][0-9]*/bin/python3
    printf '%s\n' "$(uv python dir 2>/dev/null)"/cpython-*/bin/python3
)

# Prints a candidate's minor version and its path, if it passes a test that is written in Python.
report() {
    "$1" -c "
import sys
assert sys.version_info >= (3, 11)
from tinykiln.computer import TESTED_PYTHONS, python_version
assert $2
print(sys.version_info.minor, sys.executable)" 2>/dev/null </dev/null
}

passing() {
    candidates | while IFS= read -r python; do report "$python" "$1"; done
}

tested='python_version() in TESTED_PYTHONS'
case ${1-} in
oldest) found=$(passing "$tested" | sort -s -k1,1n) ;;
newest) found=$(passing "$tested" | sort -s -k1,1nr) ;;
*) found=$(report python3 "$tested") || found=$(passing "$tested" | sort -s -k1,1nr) ;;
esac
[ -n "$found" ] || found=$(passing True)
printf '%s\n' "$found" | head -n 1 | cut -d ' ' -f 2- | tr -d '\r'
