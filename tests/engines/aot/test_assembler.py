"""The scheduler keeps every dependency, and the assembler's sizes are the real ones."""

import io
import random

import capstone
import pytest
from elftools.elf.elffile import ELFFile

from benchmarks.machine import link
from tests.support.firmware import small_cnn
from tinykiln.cpus import CORTEX_M4, CORTEX_M7
from tinykiln.engines import compile_graph
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Instruction,
    OutOfRegistersError,
    Register,
    schedule,
)
from tinykiln.engines.aot.backends.armv7em.assembler.operands import SP, RegisterClass
from tinykiln.engines.aot.backends.armv7em.assembler.scheduler import Scheduler
from tinykiln.model.graph import parse

R0, R1, R2, R3, R4 = REGISTERS[:5]
CPUS = [CORTEX_M4, CORTEX_M7]


def may_come_first(*instructions, free=()):
    """Whether the last instruction may move above all the others."""
    return instructions[-1] in Scheduler(instructions, free).ready()


@pytest.mark.parametrize(
    ("stored", "loaded", "passes"),
    [
        (Address(R0, 4), Address(R0, 4), False),
        (Address(R0, 6), Address(R0, 4), False),
        (Address(R0, 8), Address(R0, 4), True),
        (Address(R0), Address(R1), False),
        (Address(R0, region="out"), Address(R1, region="out"), False),
        (Address(R0, region="out"), Address(R1), False),
        (Address(R0, region="out"), Address(R1, region="inputs"), True),
    ],
)
def test_a_load_passes_a_store_only_if_they_cannot_touch_the_same_byte(stored, loaded, passes):
    store, load = Instruction("strb", R2, stored), Instruction("ldr", R3, loaded)
    assert may_come_first(store, load) == passes
    assert may_come_first(load, store) == passes


def test_loads_pass_each_other_unless_one_moves_the_base():
    first = Instruction("ldr", R2, Address(R0))
    assert may_come_first(first, Instruction("ldr", R3, Address(R0)))
    assert not may_come_first(first, Instruction("ldr", R3, Address(R0, 4, "before")))


def test_flags_are_set_and_read_in_order():
    compare, carry = Instruction("cmp", R0, R1), Instruction("adc", R2, R3, R3)
    assert not may_come_first(compare, carry)
    assert not may_come_first(carry, compare)
    assert not may_come_first(compare, Instruction("subs", R4, R4, 1))
    assert may_come_first(compare, Instruction("add", R2, R3, R3))


def test_a_load_moves_up_only_while_a_register_is_free_for_it():
    a, b = Register(), Register()
    instructions = (
        Instruction("ldr", a, Address(R0)),
        Instruction("add", R1, R1, a),
        Instruction("ldr", b, Address(R0, 4)),
        Instruction("add", R1, R1, b),
    )
    assert schedule(CORTEX_M4, "", instructions, [R2]).cycles == 6
    assert schedule(CORTEX_M4, "", instructions, [R2, R3]).cycles == 5
    with pytest.raises(OutOfRegistersError):
        schedule(CORTEX_M4, "", instructions, [])


@pytest.mark.parametrize("register", [SP, Register(kind=RegisterClass("vector", ("q0",)))])
def test_an_operand_of_another_class_is_refused(register):
    with pytest.raises(TypeError, match="smlad cannot take"):
        Instruction("smlad", R0, register, R1, R0)


def random_program(seed):
    """Loads, stores and arithmetic, with many accesses to the same few words."""
    rng, values, program = random.Random(seed), [R1], []
    for _ in range(40):
        address = Address(R0, 4 * rng.randrange(3))
        a, b, new = rng.choice(values[-3:]), rng.choice(values[-3:]), Register()
        instruction = rng.choice(
            [
                Instruction("ldr", new, address),
                Instruction("str", a, address),
                Instruction("add", new, a, b),
                Instruction("adc", new, a, b),
                Instruction("cmp", a, b),
            ]
        )
        program.append(instruction)
        if new in instruction.writes:
            # Every value is used, so that a wrong one shows.
            program.append(Instruction("add", R1, R1, new))
            values.append(new)
    return program


def interpret(lines):
    """The memory and r1 that some lines leave."""
    registers, memory, carry = {"r1": 7}, {0: 11, 4: 13, 8: 17}, 0
    for line in lines:
        mnemonic, *operands = line.translate(str.maketrans("", "", "[]#,")).split()
        mnemonic = mnemonic.removesuffix(".w")
        if mnemonic == "ldr":
            registers[operands[0]] = memory[int(operands[2])]
        elif mnemonic == "str":
            memory[int(operands[2])] = registers[operands[0]]
        elif mnemonic == "cmp":
            carry = int(registers[operands[0]] >= registers[operands[1]])
        else:
            total = registers[operands[1]] + registers[operands[2]]
            registers[operands[0]] = (total + (carry if mnemonic == "adc" else 0)) % 2**32
    return memory, registers["r1"]


@pytest.mark.parametrize("cpu", CPUS, ids=str)
def test_scheduling_changes_what_no_program_computes(cpu):
    moved = 0
    for seed in range(60):
        program = random_program(seed)
        values = {value for each in program for value in each.writes if not value.name}
        names = {value: f"v{number}" for number, value in enumerate(values)}
        as_given = [each.spelling(names).wide for each in program]
        scheduled = schedule(cpu, "", program, REGISTERS[2:7]).lines
        assert interpret(scheduled) == interpret(as_given)
        moved += [line[:3] for line in scheduled] != [line[:3] for line in as_given]
    assert moved > 30


@pytest.mark.parametrize("cpu", CPUS, ids=str)
def test_no_32_bit_instruction_straddles_two_words(cpu):
    library = compile_graph(parse(small_cnn()), cpu, optimize="speed")
    elf = ELFFile(io.BytesIO(link(library, cpu)))
    text = elf.get_section_by_name(".text")
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    symbols = elf.get_section_by_name(".symtab").iter_symbols()
    functions = [
        each for each in symbols if f"tk_enter {each.name}," in library.files["model_arm.S"]
    ]
    assert functions
    for function in functions:
        start = function["st_value"] - 1
        code = text.data()[start - text["sh_addr"] :][: function["st_size"]]
        instructions = list(decoder.disasm(code, start))
        assert sum(each.size for each in instructions) == len(code)
        assert not [each for each in instructions if each.size == 4 and each.address % 4]
