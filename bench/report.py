"""Saved results, and the Markdown tables made from them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from bench.model import PEER, AtLeast, AtMost, Metric, Result, Row, Sample, Suite

Results = Mapping[str, Result]

FIGURES: dict[Metric, str] = {"rate": "Per second", "cpu": "CPU each", "p50": "p50", "p99": "p99"}
JUDGED_BY: dict[Metric, str] = {"rate": "rate", "cpu": "CPU", "p50": "p50", "p99": "p99", "memory": "memory"}

LEGEND = """\
Figures are fastreactor's, as medians of the rounds. A ratio says how many times better fastreactor did by
the measure under "By", so above 1 is always a win. Shapes are connections x pipeline depth x body bytes.
"""


def save(folder: Path, name: str, result: Result) -> None:
    (folder / "rows").mkdir(parents=True, exist_ok=True)
    (folder / "rows" / f"{name}.json").write_text(json.dumps(asdict(result)) + "\n")


def load(folder: Path) -> dict[str, Result]:
    return {path.stem: Result(**json.loads(path.read_text())) for path in folder.glob("rows/*.json")}


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def show(figure: float | None, metric: Metric) -> str:
    if figure is None:
        return ""
    if metric == "memory":
        return f"{figure:,.0f} B"
    scales = {1e6: " M", 1e3: " k", 1: ""} if metric == "rate" else {1e3: " ms", 1: " µs", 1e-3: " ns"}
    scale = next((scale for scale in scales if figure >= scale), min(scales))
    return three_digits(figure / scale) + scales[scale]


def show_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.1f}x"


def show_target(target: AtLeast | AtMost, metric: Metric) -> str:
    if isinstance(target, AtMost):
        return f"≤ {show(target.figure, metric)}"
    return f"≥ {target.ratio:g}x {target.rival}"


def verdict(row: Row, result: Result) -> str:
    if result.skipped:
        return result.skipped
    if result.subject in result.failures:
        return "**failed**"
    answers = (result.meets(target, row.metric) for target in row.all_targets)
    words = ", ".join({True: "yes", False: "**no**", None: "unknown"}[met] for met in answers)
    return f"{words} (without {', '.join(result.failures)})" if result.failures else words


def _figures(sample: Sample) -> dict[str, str]:
    cells = {title: show(sample.get(metric), metric) for metric, title in FIGURES.items()}
    return cells | {"Memory each": show(sample.get("memory"), "memory")}


def _summary_line(row: Row, result: Result) -> dict[str, str]:
    metric = row.metric
    peer = result.strongest_peer(metric)
    others = [name for name in row.beside if name != "floor" and name in result.rounds]
    return {
        "Row": row.name,
        "Unit": "" if row.unit == "message" else row.unit,
        **_figures(result.typical(result.subject) if result.subject in result.rounds else {}),
        "By": JUDGED_BY[metric],
        "Strongest peer": f"{peer}: {show(result.typical(peer)[metric], metric)}" if peer else "",
        "To peer": show_ratio(result.ratio(PEER, metric)),
        "To floor": show_ratio(result.ratio("floor", metric)),
        "To others": ", ".join(f"{show_ratio(result.ratio(name, metric))} {name}" for name in others),
        "Target": ", ".join(show_target(target, metric) for target in row.all_targets),
        "Met": verdict(row, result),
    }


def _detail_line(name: str, row: Row, result: Result) -> dict[str, str]:
    figures = [sample[row.metric] for sample in result.rounds.get(name, [])]
    spread = [show(pick(figures), row.metric) for pick in (min, max)] if len(figures) > 1 else []
    sample = result.typical(name)
    return {
        "Contender": name,
        **_figures(sample),
        "Busy": f"{sample['rate'] * sample['cpu'] / 1e6:.0%}" if "cpu" in sample else "",
        "Rounds": str(len(figures) or "trial only"),
        f"Range of {JUDGED_BY[row.metric]}": " to ".join(spread),
    }


def _table(lines: Sequence[Mapping[str, str]]) -> str:
    """Leaves out the columns that no line fills."""
    titles = [title for title in lines[0] if any(line[title] for line in lines)]
    cells = [titles, ["---"] * len(titles), *([line[title] for title in titles] for line in lines)]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _failures(rows: Iterable[Row], results: Results) -> str:
    failures = ((row, *failure) for row in rows for failure in results[row.name].failures.items())
    return "".join(f"- {row.name}: {name} failed: `{why}`\n" for row, name, why in failures)


def summary(suites: Iterable[Suite], results: Results) -> str:
    """A table for each suite, and a line for each row."""
    settings = sorted({result.setting for result in results.values()})
    parts = [LEGEND, "".join(f"- {setting}\n" for setting in settings)]
    for suite in suites:
        if rows := [row for row in suite.rows if row.name in results]:
            table = _table([_summary_line(row, results[row.name]) for row in rows])
            parts += [f"## {suite.name}\n", f"{suite.about}\n", table, _failures(rows, results)]
    return "\n".join(filter(None, parts))


def details(rows: Iterable[Row], results: Results) -> str:
    """A table for each row, and a line for each contender."""
    parts = []
    for row in rows:
        if (result := results.get(row.name)) and result.rounds:
            lines = [_detail_line(name, row, result) for name in {**result.rounds, **result.trials}]
            parts += [f"## {row.name}\n", _table(lines), _failures([row], results)]
    return "\n".join(filter(None, parts))


def progress_line(row: Row, result: Result) -> str:
    cells = _summary_line(row, result)
    ratios = [f"{cells[f'To {rival}']} {rival}" for rival in ("peer", "floor") if cells[f"To {rival}"]]
    words = [*ratios, cells["To others"], result.skipped, *map(": ".join, result.failures.items())]
    return f"{row.name}: {', '.join(filter(None, words)) or 'done'}"
