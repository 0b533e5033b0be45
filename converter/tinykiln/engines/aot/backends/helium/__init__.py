"""The Cortex-M55 and M85, whose Helium instructions work on 16 bytes at a time.

They have the M4's instructions too, so a layer that has no vector kernel gets the M4's.
"""

from tinykiln.engines.aot.backends.armv7em import Armv7emBackend


class HeliumBackend(Armv7emBackend):
    pass


BACKEND = HeliumBackend
