"""Prepares each Python process that PlatformIO starts in a test, when this is on PYTHONPATH."""

import os

if listing := os.environ.get("TEST_USB_PORTS"):
    # No system lists a pty among its serial ports.
    import pickle
    from pathlib import Path

    from serial.tools import list_ports

    list_ports.comports = lambda: pickle.loads(Path(listing).read_bytes())

if os.environ.get("TEST_HASTY_RETRIES"):
    # PlatformIO would otherwise wait a minute between its attempts at a download.
    from urllib3.util import Retry

    Retry.get_backoff_time = lambda _: 0
