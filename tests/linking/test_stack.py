import re
from dataclasses import replace

import pytest

from tinykiln.errors import ToolError
from tinykiln.linking.stack import worst_case_stack
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.targets import bare_chip, load_board
from tinykiln.tools.tool import run

BOARDS = ["stm32f7", "mps3_an547", "nucleo_g071rb", "hifive1", "atmega328p"]


def bound(folder, board, source, suffix="c", flags=("-O2",)):
    """The bound for a program that starts at `start`."""
    board = load_board(board)
    toolchain = toolchain_for(board)
    (folder / f"a.{suffix}").write_text(source)
    compiler = [toolchain.compiler.require(), *toolchain.machine_flags(board), *flags]
    options = [
        "-nostartfiles",
        "-Wl,-estart,--no-gc-sections",
        "-fstack-usage",
        f"a.{suffix}",
        "-o",
        "a",
    ]
    run([*compiler, *options], cwd=folder, failure="cannot compile")
    instruction_set = replace(toolchain.instruction_set(board), entry="start")
    return worst_case_stack(folder / "a", toolchain.program("objdump"), instruction_set)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("level", ["-O0", "-Os", "-O2"])
def test_a_chain_of_frames_adds_up_to_what_the_compiler_says(tmp_path, board, level):
    sizes = [2, 5, 40, 70, 256, 300, 1100] + [1016, 2040, 5000, 70_000] * (board != "atmega328p")
    source = "volatile char sink;\n"
    for index, size in enumerate(sizes):
        name = "start" if index == len(sizes) - 1 else f"f{index}"
        call = f"f{index - 1}();" if index else ""
        source += f"""__attribute__((noinline)) void {name}(void)
            {{ volatile char a[{size}]; a[{size - 1}] = sink; {call} sink = a[0]; }}"""
    found = bound(tmp_path, board, source, flags=[level])
    frames = re.findall(r"\t(\d+)\tstatic", next(tmp_path.glob("*.su")).read_text())
    # On AVR each figure has the return address in it, and nothing calls the entry.
    assert found == sum(map(int, frames)) - (2 if board == "atmega328p" else 0)


def test_assembly_is_followed_through_tail_calls_and_conditional_returns(tmp_path):
    source = """.syntax unified; .thumb; .global start
        start: push {r4-r11, lr}; bl early; pop {r4-r11, lr}; b tail
        early: push {r4, lr}; cmp r0, #0; it eq; popeq {r4, pc}
               vpush {d8-d9}; str r0, [sp, #-8]!; add sp, #8; vpop {d8-d9}; pop {r4, pc}
        tail: sub sp, #40; bls 1f; add sp, #40; bx lr
           1: sub sp, #8; add sp, #48; bx lr
        __vector_fault: push {r0, r1}; b .
    """
    assert bound(tmp_path, "stm32f7", source, "S") == (36 + 8 + 16 + 8) + (108 + 8)


@pytest.mark.parametrize(
    ("body", "depth"),
    [
        ("vpush {d8-d15}; vstm sp, {d8-d15}; vldm sp, {d8-d15}; vpop {d8-d15}", 64),
        ("vstrw.32 q0, [sp, #-32]!; vstrb.8 q1, [sp], #-16; vldrw.32 q0, [sp], #48", 48),
        ("vpste; vstrwt.32 q0, [sp, #-16]!; vldrwe.32 q0, [sp], #16; push {r4}; pop {r4}", 16),
        # Only the branch of a loop that makes no pass leads to the frame.
        ("wls lr, r0, 1f; b 2f; 1: sub sp, #24; add sp, #24; 2:", 24),
        ("wlstp.8 lr, r0, 1f; b 2f; 1: sub sp, #24; add sp, #24; 2:", 24),
        # Only the branch at the end of a loop does.
        ("b 2f; 1: sub sp, #40; add sp, #40; 2: le lr, 1b", 40),
        ("b 2f; 1: sub sp, #40; add sp, #40; 2: letp lr, 1b; lctp", 40),
        ("dls lr, r0; 1: vctp.8 r0; le lr, 1b; push {r4, r5}; pop {r4, r5}", 8),
        ("mov r7, sp; vctp.8 r7; vmov d0, r7, r0; csel r0, r7, r1, ne; sub sp, #8; mov sp, r7", 8),
        ("mov r7, sp; vstrw.32 q0, [r7, #-64]!; mov sp, r7; add sp, #64", 64),
    ],
)
def test_vector_instructions_and_loops_are_followed(tmp_path, body, depth):
    source = f""".syntax unified; .thumb; .global start
        start: {body}; bx lr
        __vector_fault: b ."""
    assert bound(tmp_path, "mps3_an547", source, "S") == depth + 108


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("dls lr, r0; 1: vpush {d8}; le lr, 1b", "in a loop"),
        ("dlstp.8 lr, r0; 1: vstrb.8 q0, [sp, #-16]!; letp lr, 1b", "in a loop"),
        ("mov r7, sp; csel r7, r7, r0, ne; mov sp, r7", "varies"),
        ("mov r7, sp; vmlaldav.s16 r0, r7, q0, q1; mov sp, r7", "varies"),
        ("mov r7, sp; vmov r0, r7, q0[2], q0[0]; mov sp, r7", "varies"),
        ("mov r7, sp; lsll r0, r7, #3; mov sp, r7", "varies"),
        ("mov r7, sp; vld21.8 {q0, q1}, [r7]!; mov sp, r7", "varies"),
    ],
)
def test_vector_code_without_a_bound_is_refused(tmp_path, body, cause):
    source = f".syntax unified; .thumb; .global start\nstart: {body}; b ."
    with pytest.raises(ToolError, match=cause):
        bound(tmp_path, "mps3_an547", source, "S")


def test_an_exception_stacks_vector_registers_even_where_no_fpu_is_named(tmp_path):
    source = ".syntax unified; .thumb; .global start\nstart: b .\n__vector_fault: b ."
    assert bound(tmp_path, bare_chip("cortex-m85", "64KiB", "8KiB"), source, "S") == 108


def test_a_skipped_return_and_an_interrupt_count_on_avr(tmp_path):
    source = """.global start
        start: push r2 $ rcall deep $ pop r2 $ ret
        deep: sbrs r24, 0 $ ret $ push r3 $ push r4 $ pop r4 $ pop r3 $ ret
        __vector_9: push r0 $ pop r0 $ reti
    """
    assert bound(tmp_path, "atmega328p", source, "S") == (1 + 2 + 2) + (2 + 1)


@pytest.mark.parametrize("board", BOARDS)
def test_libgcc_counts_and_its_jump_tables_are_followed(tmp_path, board):
    source = """volatile long long a, b; volatile float f; volatile double d;
        void start(void) { a = a / b * f; f = f / f * f + a; d = d / d * d - f; }"""
    found = bound(tmp_path, board, source)
    assert found > 8 + int(next(tmp_path.glob("*.su")).read_text().split("\t")[1])


def test_the_deepest_case_of_a_jump_table_counts(tmp_path):
    source = """.global start
        start: addi sp, sp, -16; call __divsf3; addi sp, sp, 16; ret
        __divsf3: addi sp, sp, -32; jr a5
            addi sp, sp, 32; ret
            addi sp, sp, -64; addi sp, sp, 96; ret
    """
    assert bound(tmp_path, "hifive1", source, "S") == 16 + 32 + 64


def test_code_after_a_call_to_a_local_subroutine_counts(tmp_path):
    source = """.syntax unified; .thumb; .global start
        start: push {r4, lr}; bl 1f; sub sp, #64; add sp, #64; pop {r4, pc}
            1: push {r5}; pop {r5}; bx lr
    """
    assert bound(tmp_path, "stm32f7", source, "S") == 8 + 64


def test_a_frame_whose_size_depends_on_the_path_is_refused(tmp_path):
    source = """.syntax unified; .thumb; .global start
        start: ldr r3, =-800; beq 1f; ldr r3, =-600
            1: add sp, r3; b .
    """
    with pytest.raises(ToolError, match="an amount that varies"):
        bound(tmp_path, "nucleo_g071rb", source, "S")


def test_a_call_within_its_own_function_is_the_long_branch_of_an_m0plus(tmp_path):
    source = """.syntax unified; .thumb; .global start
        start: push {r4, lr}
            1: beq 2f; bl 1b
            2: sub sp, #16; add sp, #16; pop {r4}; pop {r3}; bx r3
    """
    assert bound(tmp_path, "nucleo_g071rb", source, "S") == 8 + 16


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("if (n) { n--; start(); n = n; }", "recursively"),
        ("hook(); n = 0;", "through a pointer"),
        ("volatile char a[n]; a[0] = 0;", "an amount that varies"),
    ],
)
def test_code_without_a_bound_is_refused_and_never_guessed_at(tmp_path, board, body, cause):
    source = f"volatile int n; void (*volatile hook)(void); void start(void) {{ {body} }}"
    with pytest.raises(ToolError, match=f"start .*{cause}"):
        bound(tmp_path, board, source)
