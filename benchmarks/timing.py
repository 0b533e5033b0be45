"""What a basic block costs on a Cortex-M4 or Cortex-M7 whose memory has no wait states."""

import json
import re
import subprocess
from collections.abc import Sequence

from capstone import CS_GRP_CALL, CS_GRP_JUMP, CsInsn, arm

from tinykiln.tools.catalog import LLVM_MCA

#: What the Cortex-M4 adds to refill its pipeline after a taken branch.
M4_REFILL = 2
#: From the instruction timings in the Cortex-M4 Technical Reference Manual. Others take one.
_M4_FIXED = {"ldrd": 3, "strd": 3, "sdiv": 7, "udiv": 7, "tbb": 3, "tbh": 3, "vdiv": 14}
_ITERATIONS = 20


def m4_cycles(block: Sequence[CsInsn]) -> int:
    total = 0
    # The register that the instruction before has loaded, if it was a load.
    pending = None
    for instruction in block:
        name = instruction.insn_name()
        operands = instruction.operands
        memory = next((o.mem for o in operands if o.type == arm.ARM_OP_MEM), None)
        # A load or store overlaps with a load before it, unless that supplies its address.
        overlaps = memory and pending and pending not in (memory.base, memory.index)
        pending = None
        if name in _M4_FIXED:
            total += _M4_FIXED[name]
        elif "{" in instruction.op_str:
            # The first operand of LDM and STM is the address, and the others are the registers.
            registers = operands[1:] if name.startswith(("ldm", "stm")) else operands
            total += 1 + len(registers)
        elif name.startswith(("ldr", "vldr")):
            total += 1 if overlaps else 2
            pending = operands[0].reg
        elif name.startswith("str") and memory.index and not overlaps:
            total += 2
        else:
            total += 1
    return total


def _standalone(instruction: CsInsn) -> str:
    """Text that assembles outside its function: with no conditions, and branches to one label."""
    name = instruction.insn_name()
    if name in ("pop", "ldm", "ldr"):
        # A load of pc is a branch, so lr stands in for it.
        operands = re.sub("^pc", "lr", instruction.op_str).replace("pc}", "lr}")
        return f"{name} {operands}"
    if instruction.group(CS_GRP_JUMP) or instruction.group(CS_GRP_CALL):
        return "b top"
    if name == "it":
        return "nop"
    conditional = instruction.cc not in (arm.ARM_CC_AL, arm.ARM_CC_INVALID)
    stem, dot, width = instruction.mnemonic.partition(".")
    return f"{stem[:-2] if conditional else stem}{dot}{width} {instruction.op_str}"


def m7_cycles(blocks: Sequence[Sequence[CsInsn]]) -> list[float]:
    """Each block as if it were a loop, by LLVM's dual-issue model, with all branches predicted."""
    regions = (["@ LLVM-MCA-BEGIN", *map(_standalone, b), "@ LLVM-MCA-END"] for b in blocks)
    report = subprocess.run(
        [
            *(LLVM_MCA.require(), "-mtriple=thumbv7em-none-eabihf", "-mcpu=cortex-m7", "-json"),
            *(f"-iterations={_ITERATIONS}", "-all-views=false", "-summary-view"),
        ],
        input="\n".join(["top:", *(line for region in regions for line in region)]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    totals = (
        region["SummaryView"]["TotalCycles"] for region in json.loads(report.stdout)["CodeRegions"]
    )
    return [(total - 1) / _ITERATIONS for total in totals]
