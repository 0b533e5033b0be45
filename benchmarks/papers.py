"""Prints the table of docs/applications.md: each published size, beside its linked firmware."""

import tinykiln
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


def main() -> None:
    print("| Network | Parameters | Paper's size | Flash | RAM | Fits |")
    print("|---|--:|--:|--:|--:|---|")
    for variant, size in PUBLISHED.items():
        model = tinykiln.Model(str(variant), mock_up(variant.blueprint))
        budget = tinykiln.check(model, "stm32f7")
        mark = "" if budget.linked else "≥ "
        flash, ram = (f"{mark}{usage.used:,}" for usage in (budget.flash, budget.ram))
        cells = variant, f"{variant.parameters:,}", size, flash, ram, "yes" if budget.fits else "no"
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
