"""Draws how the models compare with TFLite Micro and CMSIS-NN."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure


def draw(gains: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """`gains` has, for each model, the peer's figures over ours."""
    titles = {"m4_chip_cycles": "faster on M4", "m7_chip_cycles": "faster on M7", "ram": "less RAM"}
    figure = Figure(figsize=(9, 1 + 0.26 * len(gains)), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True)
    for panel, (key, title) in zip(panels, titles.items(), strict=True):
        bars = panel.barh(list(gains), [each[key] for each in gains.values()], color="#b5532a")
        panel.bar_label(bars, fmt="%.1f", padding=2)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"times {title}", xticks=[1], xticklabels=["TFLite Micro + CMSIS-NN"])
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.12)
    panels[0].invert_yaxis()
    figure.supxlabel("Modelled chips, not boards", fontsize="small")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})
