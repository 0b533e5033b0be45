"""An offline installation of PlatformIO, whose platforms are stand-ins with the stock names."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import SCons
from platformio.dependencies import get_core_dependencies

from tests.support.projects import write

_HERE = Path(__file__).parent
_ARM = "arm-none-eabi-"


def install(folder, kind, name, version, files):
    spec = {"owner": "platformio", "id": 1, "name": name, "requirements": None, "uri": None}
    manifest = {"name": name, "version": version}
    files[".piopm"] = json.dumps(manifest | {"type": kind, "spec": spec})
    manifest |= {"title": name, "frameworks": {"arduino": {"script": "builder/main.py"}}}
    files["platform.json" if kind == "platform" else "package.json"] = json.dumps(manifest)
    write(folder / name, files)


def install_scons(core):
    scons = f"import sys\nsys.path.append({str(Path(SCons.__file__).parents[1])!r})\n"
    scons += "from SCons.Script import main\nmain()\n"
    version = get_core_dependencies()["tool-scons"].lstrip("~")
    install(core / "packages", "tool", "tool-scons", version, {"scons.py": scons})


def manifest(mcu, megahertz, flash, ram, upload=(), **build):
    build |= {"mcu": mcu, "f_cpu": f"{megahertz}000000L"}
    upload = {"maximum_size": flash, "maximum_ram_size": ram, **dict(upload)}
    about = {"name": mcu, "url": "", "vendor": "", "frameworks": ["arduino"]}
    return about | {"build": build, "upload": upload}


_OPTIBOOT = {"protocol": "arduino", "speed": 115_200}
_TOUCH = {"use_1200bps_touch": True, "disable_flushing": True}
#: By platform and id. Their `prefix` and `ldscript` are for the stand-in platform.
BOARDS = {
    "atmelavr": {
        "uno": manifest("atmega328p", 16, 32_256, 2048, _OPTIBOOT, variant="standard"),
        "native_usb": manifest(
            *("atmega328p", 16, 32_256, 2048, _OPTIBOOT | _TOUCH),
            variant="standard",
            hwids=[["0x2341", "0x8036"], ["0x2341", "0x0036"]],
        ),
    },
    "espressif32": {
        "esp32dev": manifest(
            *("esp32", 240, 4 << 20, 327_680),
            prefix="",
            extra_flags="-DARDUINO_ARCH_ESP32 -DARDUINO_USB_CDC_ON_BOOT=1",
        )
    },
    "raspberrypi": {
        "pico": manifest(
            *("rp2040", 133, 64 << 10, 18 << 10, _TOUCH | {"protocol": "picotool"}),
            core="arduino",
            cpu="cortex-m0plus",
            hwids=[["0x2E8A", "0x00C0"]],
            extra_flags="-DHAS_MAIN_STACK",
            prefix=_ARM,
            ldscript="mbed.ld",
        )
    },
    "teensy": {
        "teensy40": manifest(
            *("imxrt1062", 600, 1984 << 10, 512 << 10, {"protocol": "teensy-gui"}),
            core="teensy4",
            cpu="cortex-m7",
            prefix=_ARM,
            ldscript="teensy.ld",
        )
    },
}


def install_platform(core, name, boards, version="1.0.0"):
    files = {f"boards/{board}.json": json.dumps(facts) for board, facts in boards.items()}
    install(core / "platforms", "platform", name, version, files)
    shutil.copytree(_HERE / "arduino_platform", core / "platforms" / name, dirs_exist_ok=True)


class _Refusal(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(502)

    def do_GET(self):
        self.send_error(502)

    def log_message(self, *_):
        pass


@contextmanager
def offline_core(core, monkeypatch):
    """Makes `core` PlatformIO's folder. All its requests go to a local proxy that refuses them."""
    install_scons(core)
    for name, boards in BOARDS.items():
        install_platform(core, name, boards)
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(core))
    monkeypatch.setenv("PYTHONPATH", str(_HERE / "usb_site"))
    for name in ("PLATFORMS_DIR", "PACKAGES_DIR", "CACHE_DIR"):
        monkeypatch.delenv(f"PLATFORMIO_{name}", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Refusal) as proxy:
        for spell in (str.lower, str.upper):
            monkeypatch.delenv(spell("no_proxy"), raising=False)
            for name in ("http_proxy", "https_proxy", "all_proxy"):
                monkeypatch.setenv(spell(name), f"http://127.0.0.1:{proxy.server_port}")
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield core
        finally:
            proxy.shutdown()
