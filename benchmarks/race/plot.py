"""Draw what races saved with --json: misses against moves, summed over each file's scenarios.

A file's name is its panel's title. Whiskers span the seeds.
"""

import argparse
from pathlib import Path
from statistics import mean

import msgspec
from matplotlib.figure import Figure

from benchmarks.race.policies import WITH_AGENTS
from benchmarks.race.results import Race, totals


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.race.plot", description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()
    figure = Figure(figsize=(4.4 * len(options.results), 3.6), layout="constrained")
    for index, path in enumerate(options.results, 1):
        races = msgspec.json.decode(path.read_bytes(), type=list[Race])
        names = list(races[0].real)
        axes = figure.add_subplot(1, len(options.results), index, title=path.stem)
        for offset, measure, colour in (-0.2, "missed", "#c0392b"), (0.2, "moved", "#7f9db9"):
            sums = [totals(races, name, measure) for name in names]
            means = [mean(each) for each in sums]
            spans = [(mean(each) - min(each), max(each) - mean(each)) for each in sums]
            places = [place + offset for place in range(len(names))]
            bars = axes.barh(
                places,
                means,
                0.4,
                xerr=list(zip(*spans, strict=True)),
                color=colour,
                label=f"requests {measure}",
            )
            axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set_yticks(range(len(names)), names)
        for label in axes.get_yticklabels():
            label.set_fontweight("bold" if label.get_text() in WITH_AGENTS else "normal")
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
