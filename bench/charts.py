"""Draws the charts in docs/ from the tables of a run."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure
from report import Table, figure

COLOURS = ["#0b6bcb", "#8a94a0", "#d9822b", "#3f9b6d", "#222222"]
rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastcache", "font.size": 10})
rcParams.update({"axes.spines.top": False, "axes.spines.right": False})


def mixed(tables: dict[str, Table]) -> Figure:
    chart, rows = Figure((8.5, 3), layout="constrained"), tables["Mixed traffic"].rows
    tiers = {"": "in memory", ", Redis": "with Redis"}
    for axes, tier in zip(chart.subplots(1, 2, sharex=True, sharey=True), tiers, strict=True):
        for place, who in enumerate(("fastcache", "recipe")):
            times = [row[who + tier] for row in rows.values()]
            places = [row + 0.38 * (place - 0.5) for row in range(len(rows))]
            bars = axes.barh(places, times, 0.35, color=COLOURS[place], label=who)
            axes.bar_label(bars, list(map(figure, times)), padding=3, fontsize=8)
        axes.margins(x=0.12)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"µs of CPU per request, {tiers[tier]}")
        axes.set_yticks(range(len(rows)), list(rows))
    chart.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return chart


def hits(tables: dict[str, Table]) -> Figure:
    chart = Figure((8.5, 2.7), layout="constrained")
    sizes = {"small": "0.3 KB", "agent": "10 KB", "long": "100 KB"}
    for axes, form in zip(
        chart.subplots(1, 2, sharex=True, sharey=True), ("bytes", "dict"), strict=True
    ):
        rows = tables[f"Repeated hit, {form}"].rows
        for place, who in enumerate(("fastcache", "recipe", "LiteLLM")):
            times = [rows[name][who] for name in sizes]
            places = [row + 0.28 * (place - 1) for row in range(len(sizes))]
            bars = axes.barh(places, times, 0.26, color=COLOURS[place], label=who)
            axes.bar_label(bars, list(map(figure, times)), padding=3, fontsize=8)
        axes.set(
            xscale="log",
            xlim=(0.1, 1500),
            ylim=(2.5, -0.5),
            xlabel=f"µs per hit, request as {form}",
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_yticks(range(len(sizes)), [f"{name}, {size}" for name, size in sizes.items()])
    chart.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return chart


def hit_ratio(tables: dict[str, Table]) -> Figure:
    chart, rows = Figure((8.5, 5.5), layout="constrained"), tables["Hit ratio"].rows
    axes = chart.subplots()
    for who, colour, marker in zip(
        ("fastcache", "LRU", "theine", "moka-py", "Belady"), COLOURS, "o|^sx", strict=True
    ):
        gains = [row[who] - row["LRU"] for row in rows.values()]
        axes.scatter(
            gains,
            list(rows),
            color=colour,
            marker=marker,
            label=who,
            zorder=3 + (who == "fastcache"),
        )
    axes.set_xlabel("hit ratio, in points above LRU")
    axes.invert_yaxis()
    axes.grid(axis="y", color="#eeeeee")
    chart.legend(loc="outside upper center", ncols=5, frameon=False)
    return chart


def draw(tables: dict[str, Table], folder: Path) -> None:
    if "Mixed traffic" in tables:
        mixed(tables).savefig(folder / "mixed.svg", metadata={"Date": None})
    if {"Repeated hit, bytes", "Repeated hit, dict"} <= tables.keys():
        hits(tables).savefig(folder / "hits.svg", metadata={"Date": None})
    if "Hit ratio" in tables:
        hit_ratio(tables).savefig(folder / "hit-ratio.svg", metadata={"Date": None})
