import pytest

from tests.support.firmware import firmware_of, heavy_dense
from tinykiln.linking.recipe import Recipe
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.tools.tool import run


@pytest.mark.parametrize(
    ("board", "expected"),
    [
        ("nucleo_g071rb", {"CPU_arch": "v6S-M", "FP_arch": None, "ABI_VFP_args": None}),
        ("nucleo_f446re", {"FP_arch": "VFPv4-D16", "ABI_HardFP_use": "SP only"}),
        ("stm32f7", {"FP_arch": "FPv5/FP-D16 for ARMv8", "ABI_HardFP_use": "SP only"}),
        ("nucleo_f767zi", {"FP_arch": "FPv5/FP-D16 for ARMv8", "ABI_HardFP_use": None}),
    ],
)
def test_every_object_is_built_for_the_chips_own_fpu(monkeypatch, board, expected):
    recipes, make = [], Recipe.make
    monkeypatch.setattr(Recipe, "make", lambda recipe: recipes.append(recipe) or make(recipe))
    firmware = firmware_of(heavy_dense(8, 4), board)
    toolchain = toolchain_for(firmware.board)
    compiles, linking = (recipe.stages[0] for recipe in recipes)
    flags = set(toolchain.machine_flags(firmware.board))
    assert all(flags <= set(command) for command in [*compiles, *linking])

    # The linker records the most that any object needs, the C library's too.
    listing = run([toolchain.program("readelf"), "-A", firmware.elf], failure="cannot read it")
    found = dict(line.strip().split(": ") for line in listing.splitlines() if "Tag_" in line)
    assert {name: found.get(f"Tag_{name}") for name in expected} == expected
