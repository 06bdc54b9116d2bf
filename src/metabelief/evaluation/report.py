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

from metabelief.core.runtime.files import replacing
from metabelief.core.sheets import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
BELIEFS = ("learned", "exact", "independent", "ensemble", "prior", "particles")
_ROUNDING = 1e-12  # a log axis leaves out what is zero but for rounding
_LETTERS = 14  # of a legend, in an inch
_PLAIN = (1e-9, 1e15)  # the sizes of numbers that are written out in full
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@dataclass
class Report:
    """Sections in the order added. Plots are drawn only when the page is."""

    title: str
    facts: dict[str, Any] = field(default_factory=dict)
    verdict: str = ""  # a sentence or two, shown first
    sections: list[dict[str, Any]] = field(default_factory=list)

    def table(self, title: str, frame: pd.DataFrame, note: str = "") -> None:
        rows = [[format_cell(cell) for cell in row] for row in frame.itertuples(index=False)]
        self.sections.append({"title": title, "note": note, "header": list(frame.columns), "rows": rows})

    def figure(
        self, title: str, figure: "Figure | Callable[[], Figure]", note: str = "", *, wide: bool = False
    ) -> None:
        self.sections.append({"title": title, "note": note, "figure": figure, "wide": wide})

    def curves(self, title: str, frame: pd.DataFrame, note: str = "", **axes: Any) -> None:
        """Lines with 95% bands from columns (series, x, mean, se). See `draw_curves` for `axes`.

        One flat line says nothing that a table does not, and is left out.
        """
        mean = frame["mean"].dropna()
        if mean.max() - mean.min() > _ROUNDING * mean.abs().max():
            self.figure(title, partial(draw_curves, frame, **axes), note)

    def html(self) -> str:
        import jinja2

        template = (files("metabelief.evaluation") / "report.html.jinja").read_text("utf-8")
        sections = [
            part | {"image": _image(part["figure"])} if "figure" in part else part for part in self.sections
        ]
        page = jinja2.Environment(autoescape=True).from_string(template)
        facts = {name: format_cell(fact) for name, fact in self.facts.items()}
        return page.render(title=self.title, verdict=self.verdict, facts=facts, sections=sections)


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
    """Numbers to four figures, or to the unit, with no exponent."""
    if not isinstance(cell, float | np.floating):
        return "" if cell is None else str(cell)
    if math.isnan(cell := float(cell)):
        return ""
    if cell and not _PLAIN[0] <= abs(cell) < _PLAIN[1]:
        return f"{cell:.4g}"
    return (
        f"{cell:,.0f}"
        if abs(cell) >= 1000
        else np.format_float_positional(cell + 0.0, 4, fractional=False, trim="-")
    )


def with_error(mean: float, error: float) -> str:
    """As `1,190 ± 250`: the error to two figures, and the mean to the same place."""
    if not _PLAIN[0] <= error < _PLAIN[1] or not math.isfinite(mean):
        return format_cell(mean) + (f" ± {error:.2g}" if error > _ROUNDING * abs(mean) else "")
    places = 1 - math.floor(math.log10(error))
    return " ± ".join(f"{round(part, places) + 0.0:,.{max(places, 0)}f}" for part in (mean, error))


def short_name(name: str) -> str:
    """A model's folder or a `file.py:Class`, without the path that leads to it on this machine."""
    return Path(name).name if Path(name).is_absolute() else name


def draw_curves(
    frame: pd.DataFrame,
    *,
    xlabel: str = "",
    ylabel: str = "",
    logx: bool = False,
    logy: bool = False,
    ideal: float | None = None,
) -> "Figure":
    """`ideal` is a level to mark."""
    from matplotlib.ticker import EngFormatter, StrMethodFormatter

    figure, names = new_figure(5, 3.3), list(dict.fromkeys(frame["series"]))
    axes = figure.subplots()
    for name, part in frame.groupby("series", sort=False):
        x, mean, reach = part["x"], part["mean"].to_numpy(float), 1.96 * part["se"].to_numpy(float)
        mean = np.where(mean > _ROUNDING, mean, np.nan) if logy else mean
        colour = colour_of(str(name)) if name in BELIEFS else COLOURS[names.index(name) % len(COLOURS)]
        axes.plot(x, mean, color=colour, label=str(name), marker="o" if len(part) < 20 else "", markersize=3)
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
        axes.yaxis.set_minor_formatter(StrMethodFormatter(""))
    axes.yaxis.set_major_formatter(lambda value, _: format_cell(round(value, 12)))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.2)
    add_legend(figure, axes)
    return figure


def colour_of(belief: str) -> str:
    """The same in every plot."""
    return COLOURS[BELIEFS.index(belief)]


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def add_legend(figure: "Figure", axes: Any, side: str = "upper") -> None:
    """The labels of `axes`, outside every plot, where they can hide no curve."""
    lines = [line for line in axes.lines if not line.get_label().startswith("_child")]
    labels = [line.get_label() for line in lines]
    columns = max(1, int(_LETTERS * figure.get_figwidth()) // (max(map(len, labels)) + 6))
    place: Any = f"outside {side} center"
    figure.legend(lines, labels, loc=place, ncols=columns, frameon=False)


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
