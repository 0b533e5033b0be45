"""Adds validation hooks to firmware that has passed the gate, as far as there is room for them.

The hooks are a trace call after each layer, which takes flash, and a table of layer checksums,
which takes RAM. Neither ships, so neither has a say in whether a model fits or which plan it gets.
"""

import math

from tinykiln.linking.budget import Budget
from tinykiln.linking.firmware import BLOCK_SIZES, Firmware, link

#: The runner's table grows by pairs of 16-bit checksums.
_PAIR_BYTES = 4
#: With a table smaller than this, finding the first layer that differs would take too many runs.
_FEWEST_CHECKSUMS = 8
#: The runner's block of raw values may take this share of the RAM that is spare, or this smaller
#: one in a user's application, where it is also no longer than so many bytes.
_SHARE_FOR_BLOCK = 0.5
_SHARE_IN_APPLICATION = 0.1
_LONGEST_BLOCK_IN_APPLICATION = 256


def with_hooks(gated: Firmware, budget: Budget, *, in_application: bool = False) -> Firmware:
    """Returns the same plan with the most checksums that fit, or else with none.

    The image stays within the flash limit. Our own firmware has the board to itself, so the table
    may take any RAM that is free. Hooks that go `in_application` keep to the RAM limit too.
    """
    spare_ram = _free_in_first_bank(gated)
    if in_application and budget.ram.limit is not None:
        spare_ram = min(spare_ram, budget.ram.limit - budget.ram.used)

    room_for_block = _SHARE_FOR_BLOCK * spare_ram
    if in_application:
        room_for_block = min(_SHARE_IN_APPLICATION * spare_ram, _LONGEST_BLOCK_IN_APPLICATION)
    block_bytes = _block_bytes(gated, room_for_block)
    steps = len(gated.library.steps)
    fewest = min(steps, _FEWEST_CHECKSUMS)
    checksums = min(steps, 2 * (spare_ram // _PAIR_BYTES))
    while checksums > 0 and checksums >= fewest:
        hooked = link(
            gated.library,
            gated.board,
            checksums=checksums,
            arena_bank=gated.arena_bank,
            block_bytes=block_bytes,
        )
        if not budget.flash.allows(hooked.flash_bytes - gated.flash_bytes):
            break
        # The trace calls may deepen the stack, which only linking shows.
        excess = hooked.ram_bytes - gated.ram_bytes - spare_ram
        if excess <= 0:
            return hooked
        pairs = math.ceil(checksums / 2) - math.ceil(excess / _PAIR_BYTES)
        checksums = 2 * pairs
    # Longer blocks take next to no flash, so they may fit where the hooks do not.
    roomier = _with_blocks(gated, block_bytes)
    return roomier if budget.flash.allows(roomier.flash_bytes - gated.flash_bytes) else gated


def with_long_blocks(gated: Firmware) -> Firmware:
    """Returns the same code with room to push more at once, which saves time on the line."""
    return _with_blocks(gated, _block_bytes(gated, _SHARE_FOR_BLOCK * _free_in_first_bank(gated)))


def _with_blocks(gated: Firmware, block_bytes: int) -> Firmware:
    if block_bytes == gated.block_bytes:
        return gated
    return link(
        gated.library,
        gated.board,
        checksums=gated.checksums,
        arena_bank=gated.arena_bank,
        block_bytes=block_bytes,
    )


def _block_bytes(gated: Firmware, room: float) -> int:
    if gated.library.pushing is None:
        return gated.block_bytes
    affordable = (size for size in BLOCK_SIZES if size <= room)
    return max(affordable, default=gated.block_bytes)


def _free_in_first_bank(firmware: Firmware) -> int:
    """Variables and the stack are always in the first bank."""
    first = firmware.board.ram.all_banks[0]
    used = firmware.ram_bytes if firmware.arena_bank == first else firmware.other_ram_bytes
    return first.usable - used


def hook_shortfall(checksums: int, steps: int) -> str | None:
    """Says what validation loses if firmware has fewer checksums than steps."""
    if checksums >= steps:
        return None
    if checksums == 0:
        return (
            "to fit, this firmware has no validation hooks, so validation compares "
            "its outputs alone, and its layers cannot be timed"
        )
    return (
        f"this firmware has RAM for only {checksums:,} of its {steps:,} layer checksums, "
        "so validation compares every output, and the layers in turn from sample to sample"
    )
