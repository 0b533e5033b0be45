"""One port per chip family: a class here, its C in `firmware/ports`, and a member of `AnyPort`."""

from tinykiln.targets.ports.an547 import An547
from tinykiln.targets.ports.arduino import Arduino
from tinykiln.targets.ports.atmega import Atmega
from tinykiln.targets.ports.base import Port
from tinykiln.targets.ports.fe310 import Fe310
from tinykiln.targets.ports.native import Native
from tinykiln.targets.ports.nrf52840 import Nrf52840
from tinykiln.targets.ports.stand_ins import AnyCortexM, AnyRv32
from tinykiln.targets.ports.stm32 import Stm32f4, Stm32f7, Stm32g0, Stm32h743, Stm32l4r

_Stm32 = Stm32f4 | Stm32f7 | Stm32g0 | Stm32h743 | Stm32l4r
AnyPort = An547 | AnyCortexM | AnyRv32 | Arduino | Atmega | Fe310 | Native | Nrf52840 | _Stm32

__all__ = ["AnyPort", "Port"]
