"""A board with native USB: each of its firmware and its bootloader is a pty of its own."""

import os
import pickle
import termios
import threading
import time
from contextlib import ExitStack

from serial.tools.list_ports_common import ListPortInfo

from tests.support.bootloaders import Uno
from tests.support.projects import behind_a_port


def listed(device, usb_id, location, number=None):
    """A port as pyserial lists it."""
    port = ListPortInfo(device, skip_link_detection=True)
    port.vid, port.pid = (int(half, 16) for half in usb_id.split(":"))
    port.location = location
    port.serial_number = number
    port.apply_usb_info()
    return port


class NativeUsbBoard(threading.Thread):
    """The 1200-baud touch starts its bootloader, and what that is sent then runs in simavr.

    Just ahead of each of its ports, one of another board of its kind appears. Those `bystanders`
    are bootloaders too, so that anything written to one can be seen.
    """

    def __init__(self, folder):
        super().__init__(daemon=True)
        self.listing = folder / "ports"
        self._folder = folder
        self._ports = {}
        self._stack = ExitStack()
        self._stopping = threading.Event()
        self.bystanders = []
        #: The names that its port has had.
        self.names = []
        self._line, self._terminal = os.openpty()
        self._appear(os.ttyname(self._terminal), "2341:8036")

    def comports(self):
        return list(self._ports.values())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        self._stack.close()
        os.close(self._line)
        os.close(self._terminal)

    def run(self):
        while termios.tcgetattr(self._line)[5] != termios.B1200:
            if self._stopping.wait(0.02):
                return
        bootloader = self._stack.enter_context(Uno())
        self._change_to(bootloader.port, "2341:0036")
        while not bootloader.has_left.wait(0.02):
            if self._stopping.is_set():
                return

        firmware = behind_a_port(*bootloader.command_to_run(self._folder))
        self._change_to(self._stack.enter_context(firmware), "2341:8036")

    def _change_to(self, device, usb_id):
        del self._ports["ours"]
        bystander = self._stack.enter_context(Uno())
        self.bystanders.append(bystander)
        socket = f"1-{len(self.bystanders)}"
        self._ports[socket] = listed(bystander.port, usb_id, f"{socket}:1.0")
        self._publish()
        time.sleep(0.8)
        self._appear(device, usb_id)

    def _appear(self, device, usb_id):
        self.names.append(device)
        self._ports["ours"] = listed(device, usb_id, "1-1.4:1.0")
        self._publish()

    def _publish(self):
        whole = self.listing.with_suffix(".new")
        whole.write_bytes(pickle.dumps(self.comports()))
        whole.replace(self.listing)
