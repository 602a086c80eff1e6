"""Draw the 1-shot figures of docs/results.md against their CPU time.

python -m tests.benchmarks.plot_time_to_accuracy docs/time-to-accuracy.png
"""

import sys
from typing import NamedTuple

from matplotlib.figure import Figure

MEASURED_COLOR, PUBLISHED_COLOR = "#1f5fa8", "#666666"


class Panel(NamedTuple):
    title: str
    measured: dict[str, tuple[float, float]]
    """Minutes and accuracy by recipe. Only the fast recipe's time includes its later stages."""
    published: dict[str, float]
    usual_minutes: float


PANELS = [
    Panel(
        "CUB (cropped)",
        {"fast-conv4": (0.9, 74.85), "best-conv4": (12, 81.87), "mfgn-conv4": (77, 75.87)},
        {"LCN-4": 84.43, "PSF-Net": 80.80, "FRN": 74.90},
        usual_minutes=144,
    ),
    Panel(
        "CIFAR-FS",
        {
            "fast-conv4": (3.3, 65.08),
            "best-conv4": (25, 68.32),
            "best-resnet12": (13, 70.05),
            "mfgn-conv4": (56, 64.78),
        },
        {"ConstellationNet": 69.0, "MFGN": 65.78, "RFS": 63.5},
        usual_minutes=170,
    ),
]


def draw_panel(axes, panel):
    offset = {"textcoords": "offset points", "fontsize": 9}
    for name, accuracy in panel.published.items():
        axes.axhline(accuracy, color=PUBLISHED_COLOR, linestyle="--", linewidth=0.8)
        axes.annotate(name, (0.32, accuracy), (0, 3), color=PUBLISHED_COLOR, **offset)
    for name, point in panel.measured.items():
        axes.plot(*point, "o", color=MEASURED_COLOR)
        axes.annotate(name, point, (0, -14), color=MEASURED_COLOR, ha="center", **offset)
    axes.axvline(panel.usual_minutes, color=PUBLISHED_COLOR, linestyle=":", linewidth=0.8)
    label = {"color": PUBLISHED_COLOR, "rotation": 90, "va": "center", **offset}
    position = {"xy": (panel.usual_minutes, 0.5), "xycoords": ("data", "axes fraction")}
    axes.annotate("100 epochs of the usual loop", xytext=(3, 0), **position, **label)
    axes.set(xscale="log", xlim=(0.3, 300), title=panel.title, xlabel="Minutes on one CPU core")
    axes.set_xticks([1, 10, 100], ["1", "10", "100"])
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)


def main(output_path):
    figure = Figure(figsize=(9.6, 3.8), layout="constrained")
    for axes, panel in zip(figure.subplots(ncols=len(PANELS)), PANELS, strict=True):
        draw_panel(axes, panel)
    figure.supylabel("5-way 1-shot accuracy (%)", fontsize=10)
    figure.supxlabel("Points: fscli's recipes. Dashed: published Conv4 results.", fontsize=9)
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
