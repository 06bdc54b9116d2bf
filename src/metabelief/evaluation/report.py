"""A self-contained HTML report, and the result that a command saves."""

import base64
import io
import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metabelief.core.files import replacing
from metabelief.core.sheets import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_ROUNDING = 1e-12  # a log axis leaves out what is zero but for rounding
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@dataclass
class Report:
    """Sections in the order added. Plots are drawn only when the page is."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    sections: list[dict[str, Any]] = field(default_factory=list)

    def table(self, title: str, frame: pd.DataFrame, note: str = "") -> None:
        rows = [[format_cell(cell) for cell in row] for row in frame.itertuples(index=False)]
        self.sections.append({"title": title, "note": note, "header": list(frame.columns), "rows": rows})

    def figure(self, title: str, figure: "Figure | Callable[[], Figure]", note: str = "") -> None:
        self.sections.append({"title": title, "note": note, "figure": figure})

    def curves(self, title: str, frame: pd.DataFrame, note: str = "", **axes: Any) -> None:
        """Lines with 95% bands from columns (series, x, mean, se). See `draw_curves` for `axes`."""
        self.figure(title, partial(draw_curves, frame, **axes), note)

    def html(self) -> str:
        import jinja2

        template = (files("metabelief.evaluation") / "report.html.jinja").read_text("utf-8")
        sections = [
            part | {"image": _image(part["figure"])} if "figure" in part else part for part in self.sections
        ]
        page = jinja2.Environment(autoescape=True).from_string(template)
        return page.render(title=self.title, facts=self.facts, sections=sections)


@dataclass(frozen=True)
class Result:
    """What `compare` and `plan` return. `tables` maps CSV file names to their rows."""

    metrics: dict[str, Any]
    summary: pd.DataFrame
    report: Report
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def files(self) -> dict[str, str]:
        tables = {name: to_csv(frame) for name, frame in self.tables.items()}
        return {"metrics.json": metrics_json(self.metrics), "report.html": self.report.html(), **tables}

    def save(self, folder: str | Path) -> None:
        """Write metrics.json, report.html and the tables: all of them, or none."""
        write_together(Path(folder).expanduser(), self.files())


def metrics_json(metrics: dict[str, Any]) -> str:
    return json.dumps(_json_ready(metrics), indent=2, ensure_ascii=False) + "\n"


def write_together(folder: Path, texts: dict[str, str]) -> None:
    with ExitStack() as pending:
        for name, text in texts.items():
            pending.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8", newline="")


def format_cell(cell: Any) -> str:
    if isinstance(cell, float | np.floating):
        cell = float(cell)
        return "" if math.isnan(cell) else f"{cell:,.0f}" if 1e4 <= abs(cell) < 1e12 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


def draw_curves(
    frame: pd.DataFrame,
    *,
    xlabel: str = "",
    ylabel: str = "",
    logx: bool = False,
    logy: bool = False,
    ideal: float | None = None,
    order: tuple[str, ...] = (),
) -> "Figure":
    """`ideal` is a level to mark. Series named in `order` keep their colour from plot to plot."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, StrMethodFormatter

    figure = Figure(figsize=(5, 3.2))
    axes = figure.subplots()
    figure.subplots_adjust(left=0.15, right=0.97, bottom=0.14, top=0.97)
    names, lines = list(dict.fromkeys([*order, *frame["series"]])), {}
    for name, part in frame.groupby("series", sort=False):
        x, mean, reach = part["x"], part["mean"].to_numpy(float), 1.96 * part["se"].to_numpy(float)
        mean = np.where(mean > _ROUNDING, mean, np.nan) if logy else mean
        colour = _COLOURS[names.index(name) % len(_COLOURS)]
        [lines[str(name)]] = axes.plot(
            x, mean, color=colour, marker="o" if len(part) < 20 else "", markersize=3
        )
        low = np.maximum(mean - reach, mean / 10) if logy else mean - reach
        axes.fill_between(x, low, mean + reach, color=colour, alpha=0.2, linewidth=0)
    if ideal is not None:
        axes.axhline(ideal, color="black", linewidth=0.7, linestyle=":")
    if logx:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(left=0.9 * frame["x"].min())
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if logy and (frame["mean"] > _ROUNDING).any():
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(StrMethodFormatter(""))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.2)
    axes.legend(lines.values(), lines.keys(), frameon=False)
    return figure


def _image(figure: "Figure | Callable[[], Figure]") -> str:
    import matplotlib

    with matplotlib.rc_context(_STYLE), io.BytesIO() as buffer:
        (figure() if callable(figure) else figure).savefig(
            buffer, format="png", dpi=150, metadata={"Software": None}
        )
        return base64.b64encode(buffer.getvalue()).decode()


def _json_ready(value: Any) -> Any:
    """JSON has no NaN or infinity; they become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
