"""The size that each paper gives for its network, beside that of the linked firmware.

python -m benchmarks.papers [--write]
"""

import argparse
from dataclasses import replace

import tinykiln
from benchmarks.pages import ROOT, markdown_table, write_section
from tinykiln.apps.zoo import Variant, mock_up

FLOOR = (256, 144, 3), 8
#: Each network, and the size that its paper gives for it in int8.
PUBLISHED = {
    Variant("xception", 0.5, *FLOOR): "2.51 MB",
    Variant("xception", 0.25, *FLOOR): "0.69 MB",
    Variant("xception", 0.17, *FLOOR): "0.42 MB",
    Variant("mobilenet", 0.75, *FLOOR): "1.9 MB",
    Variant("mobilenet", 0.53, *FLOOR): "1.0 MB",
    Variant("mobilenet", 0.5, *FLOOR): "0.9 MB",
    Variant("densenet", 10, *FLOOR): "1.0 MB",
    Variant("densenet", 8, *FLOOR): "0.7 MB",
    Variant("densenet", 4, *FLOOR): "0.4 MB",
    Variant("posture", 1, (256, 256, 3), 2): "6.4 MB",
    Variant("yolov4-tiny", 1, (416, 416, 3), 2): "not given",
}
_EXTERNAL = tinykiln.BuildOptions(external_flash=True)
#: The two networks that are too large for the chip's own flash, each beside what `fit` makes of it.
FULL_AND_SHRUNKEN = {
    Variant("posture", 1, (256, 256, 3), 2): _EXTERNAL,
    Variant("posture", 0.4, (256, 256, 3), 2): tinykiln.BuildOptions(),
    Variant("yolov4-tiny", 1, (416, 416, 3), 2): replace(_EXTERNAL, row_input=True),
    Variant("yolov4-tiny", 0.40625, (224, 224, 3), 2): tinykiln.BuildOptions(),
}


def published_table() -> str:
    rows = []
    for variant, size in PUBLISHED.items():
        model = tinykiln.Model(str(variant), mock_up(variant.blueprint))
        budget = tinykiln.check(model, "stm32f7")
        mark = "" if budget.linked else "≥ "
        flash, ram = (f"{mark}{usage.used:,}" for usage in (budget.flash, budget.ram))
        fits = "yes" if budget.fits else "no"
        rows.append([str(variant), f"{variant.parameters:,}", size, flash, ram, fits])
    return markdown_table(["Network", "Parameters", "Paper's size", "Flash", "RAM", "Fits"], rows)


def full_and_shrunken_table() -> str:
    rows = []
    for variant, options in FULL_AND_SHRUNKEN.items():
        model = tinykiln.Model(str(variant), mock_up(variant.blueprint))
        budget = tinykiln.check(model, "stm32f7", options=options)
        budget.require()
        shape = "x".join(map(str, variant.input_shape))
        sizes = [f"{usage.used:,}" for usage in (budget.flash, budget.external_flash, budget.ram)]
        seconds = f"{(budget.time.milliseconds or 0) / 1000:.2f}"
        rows.append([str(variant), shape, *sizes, seconds])
    titles = ["Network", "Input", "Flash", "External flash", "RAM", "Estimated seconds a frame"]
    return markdown_table(titles, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    options = parser.parse_args()
    tables = {"published": published_table(), "full size": full_and_shrunken_table()}
    for name, table in tables.items():
        print(table, end="\n\n")
        if options.write:
            write_section(ROOT / "docs" / "performance.md", name, table)


if __name__ == "__main__":
    main()
