"""Installing Debian and Ubuntu packages. Uses the standard library alone."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from tinykiln import progress
from tinykiln.errors import ToolError

_log = logging.getLogger(__name__)


def available() -> bool:
    return shutil.which("apt-get") is not None


def command_for_users(packages: Sequence[str]) -> str:
    """Updates first, since a container's package lists are often missing or out of date."""
    names = shlex.join(packages)
    return f"sudo apt-get update; sudo apt-get install --no-install-recommends {names}"


def install(packages: Sequence[str]) -> None:
    """Says what it will install before sudo can ask, and never asks without a terminal."""
    _log.info("Installing with apt-get: %s", " ".join(packages))
    prefix = _as_root() if available() else None
    if prefix is None:
        reason = "root's rights are needed" if available() else "this system has no apt-get"
        raise ToolError(
            f"cannot install {', '.join(packages)}: {reason}",
            hint=f"On Debian or Ubuntu, run: {command_for_users(packages)}",
        )
    apt_get = [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-y"]
    apt_get += ["-o", "DPkg::Lock::Timeout=300"]
    with progress.task("Installing packages"):
        # One unreachable source fails the update, though the others may have all that we need.
        _run([*apt_get, "update"])
        result = _run([*apt_get, "install", "--no-install-recommends", "--no-remove", *packages])
    if result.returncode:
        raise ToolError(
            "apt-get failed",
            evidence=result.stdout.splitlines()[-10:],
            hint=f"Run: {command_for_users(packages)}",
        )


def _as_root() -> list[str] | None:
    """Returns the words that make a command run as root, or None if there is no way to."""
    if os.geteuid() == 0:
        return []
    if not shutil.which("sudo"):
        return None
    allowed = _run(["sudo", "-n", "true"]).returncode == 0
    if not allowed and sys.stdin.isatty() and sys.stderr.isatty():
        allowed = subprocess.run(["sudo", "-v"], check=False).returncode == 0
    return ["sudo", "-n"] if allowed else None


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
