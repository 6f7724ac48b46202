"""Draws the recorded sweeps: `python -m experiments.benchmarks.plot`."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from experiments import recording
from experiments.benchmarks import tables

OUT = Path(__file__).parents[2] / "docs" / "images" / "scaling.png"


def draw_panel(axes: Any, figures: tables.Figures, colors: dict[str, str]) -> None:
    sizes: list[int] = []
    for row, sides in tables.rows_of(figures).items():
        if "capacity" not in row:
            sizes, rates = [int(size) for size in sides], [side["rate"] for side in sides.values()]
            median, low, high = ([x[key] for x in rates] for key in ("median", "lowest", "highest"))
            color = colors.setdefault(row, f"C{len(colors)}")
            axes.plot(sizes, median, marker="o", markersize=4, color=color, label=row)
            axes.fill_between(sizes, low, high, color=color, alpha=0.2, linewidth=0)
    axes.set(xscale="log", yscale="log", title=figures["hardware"], xlabel="Snake environments")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def main() -> None:
    recorded = [x for kind in ("cpu", "gpu", "tpu") if (x := recording.load(f"{kind}/scaling"))]
    figure = Figure(figsize=(1.5 + 4.5 * len(recorded), 4.2), dpi=110, layout="constrained")
    [panels] = figure.subplots(1, len(recorded), sharey=True, squeeze=False)
    colors: dict[str, str] = {}
    for axes, figures in zip(panels, recorded, strict=True):
        draw_panel(axes, figures, colors)
    panels[0].set_ylabel("steps a second")
    handles, labels = panels[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(panels) + 1, frameon=False)
    figure.savefig(OUT)


if __name__ == "__main__":
    main()
