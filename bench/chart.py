"""Charts of saved results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.model import PEER, Row
from bench.report import Results, show, show_ratio

OURS, THEIRS, FLOOR, BEHIND = "#0b7285", "#adb5bd", "#495057", "#c92a2a"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "bench",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _rates(names: Sequence[str], results: Results) -> Figure:
    figure = Figure(figsize=(7, 2.7 * len(names)), layout="constrained")
    for axes, name in zip(figure.subplots(len(names), squeeze=False).flat, names, strict=True):
        result = results[name]
        rates = {who: result.typical(who)["rate"] for who in {**result.rounds, **result.trials}}
        order = sorted(rates, key=rates.__getitem__)
        colours = [{result.subject: OURS, "floor": FLOOR}.get(who, THEIRS) for who in order]
        labels = ["C floor (no framing, no handler)" if who == "floor" else who for who in order]
        bars = axes.barh(labels, [rates[who] for who in order], color=colours)
        axes.bar_label(bars, [show(rates[who], "rate") for who in order], padding=3)
        axes.set(title=f"{name}: messages per second", xticks=[])
        axes.margins(x=0.12, y=0.02)
        axes.spines.bottom.set_visible(False)
    return figure


def _ratios(ratios: dict[str, float]) -> Figure:
    figure = Figure(figsize=(7, 0.8 + 0.17 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = [OURS if ratio >= 1 else BEHIND for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [show_ratio(ratio) for ratio in ratios.values()], padding=3)
    axes.axvline(1, color=FLOOR, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(
        title="Times better than the strongest Python peer",
        xlim=(min(1, *ratios.values()) / 1.6, max(1, *ratios.values()) * 1.6),
        ylim=(len(ratios), -1),
    )
    return figure


def draw(folder: Path, rows: Sequence[Row], headlines: Sequence[str], results: Results) -> None:
    """echo.svg shows every contender of the headline rows; ratios.svg, every row against its peer."""
    measured = {name: result for name, result in results.items() if result.rounds}
    ratios = {row.name: measured[row.name].ratio(PEER, row.metric) for row in rows if row.name in measured}
    with matplotlib.rc_context(STYLE):
        if names := [name for name in headlines if name in measured]:
            _rates(names, measured).savefig(folder / "echo.svg", metadata={"Date": None})
        if known := {name: ratio for name, ratio in ratios.items() if ratio}:
            _ratios(known).savefig(folder / "ratios.svg", metadata={"Date": None})
