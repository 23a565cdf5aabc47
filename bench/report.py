"""Collects measurements into tables of ratios."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

Row = dict[str, float]


@dataclass
class Table:
    """`ratios` maps a heading to the two columns that it divides."""

    name: str
    unit: str
    ratios: dict[str, tuple[str, str]] = field(default_factory=dict)
    summary: Callable[[dict[str, Row]], str] | None = None
    rows: dict[str, Row] = field(default_factory=dict)

    def add(self, row: str, column: str, value: float) -> None:
        self.rows.setdefault(row, {})[column] = value
        TABLES[self.name] = self

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [
            ["", *columns, *self.ratios],
            ["---", *["--:"] * (len(columns) + len(self.ratios))],
        ]
        for name, row in self.rows.items():
            values = [figure(row[column]) if column in row else "" for column in columns]
            ratios = [
                f"**{figure(row[top] / row[bottom])}×**" if top in row and row.get(bottom) else ""
                for top, bottom in self.ratios.values()
            ]
            lines.append([name, *values, *ratios])
        summary = self.summary(self.rows) if self.summary else ""
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {self.name}\n\n{self.unit}.\n\n{table}\n\n{summary}".strip()


TABLES: dict[str, Table] = {}


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def mean_ratio(rows: list[Row], top: str, bottom: str) -> float:
    return statistics.geometric_mean(row[top] / row[bottom] for row in rows)
