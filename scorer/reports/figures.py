"""Figures, drawn by matplotlib without pyplot or any global setting."""

import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl
from wcwidth import wcswidth

from pairscore.errors import PairscoreError
from pairscore.reports.tables import one_line

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

FIGURE_FORMATS = ("svg", "png", "pdf")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = "osD^vP"
_LABEL_WIDTH = 52  # in letters
# Those with TrueType outlines come first, as a PDF embeds them best.
_JAPANESE_FONTS = (
    *("IPAexGothic", "IPAGothic", "TakaoGothic", "Yu Gothic", "Meiryo", "MS Gothic"),
    *("Arial Unicode MS", "Noto Sans JP", "Noto Sans CJK JP", "Source Han Sans JP"),
    "Hiragino Sans",
)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Figure:
    """A titled drawing. `draw` fills one matplotlib Axes; `size` is in inches."""

    name: str
    title: str
    draw: Callable[["Axes"], object]
    note: str = ""
    size: tuple[float, float] = (7.5, 3.8)

    def render(self, form: str) -> bytes:
        """Draw the figure as `svg`, `png` or `pdf`.

        SVG leaves text to the viewer, so Japanese needs no font on the machine that draws it.
        """
        if form not in FIGURE_FORMATS:
            raise PairscoreError(
                f"a figure's format is one of {', '.join(FIGURE_FORMATS)}, not {form!r}"
            )
        import matplotlib.figure

        buffer = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        with matplotlib.rc_context(_style(self.name)), warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            canvas = matplotlib.figure.Figure(figsize=self.size, layout="constrained")
            self.draw(canvas.subplots())
            canvas.savefig(buffer, format=form, dpi=200, metadata=undated)
        if form != "svg" and any("missing from" in str(warning.message) for warning in seen):
            logging.getLogger("pairscore").warning(
                "%s.%s: no installed font has all its characters. Use the SVG, or install a font "
                "such as IPAexGothic and delete %s",
                *(self.name, form, matplotlib.get_cachedir()),
            )
        if form == "svg":
            return _NOT_XML.sub(" ", buffer.getvalue().decode()).encode()
        return buffer.getvalue()

    def inline_svg(self) -> str:
        """Draw an <svg> element for a page."""
        svg = self.render("svg").decode()
        svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
        return re.sub(r'<g id="[^"]*"', "<g", svg)  # every figure has the same group ids


def _style(salt: str) -> Any:
    from matplotlib import font_manager, rcsetup

    installed = set(font_manager.get_font_names())
    japanese = [name for name in _JAPANESE_FONTS if name in installed][:1]
    return {
        "font.family": ["DejaVu Sans", *japanese, "sans-serif"],
        "font.sans-serif": ["DejaVu Sans", "Verdana", *_JAPANESE_FONTS],
        "font.size": 9,
        "text.parse_math": False,  # a label may hold dollar signs
        "text.usetex": False,
        "pdf.fonttype": 42,  # TrueType; publishers refuse the default, Type 3
        "svg.fonttype": "none",
        "svg.hashsalt": salt,
        "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e6e6e6",
        "legend.frameon": False,
    }


def _short(label: str) -> str:
    """Cut the middle out of a label that would crowd the plot. Paths differ at their ends."""
    label = one_line(label)
    if (width := wcswidth(label)) <= _LABEL_WIDTH:
        return label
    half = len(label) * _LABEL_WIDTH // width // 2  # a kanji is twice as wide as a letter
    return f"{label[: half - 1]}…{label[-half:]}"


def plot_estimates(
    axes: "Axes",
    frame: pl.DataFrame,
    x: str,
    y: str,
    series: str | None = None,
    *,
    label: str | None = None,
    lines: bool = False,
    horizontal: bool = False,
    style: str | None = None,
    legend: bool = True,
) -> None:
    """Plot column `y` for each category of `x`, with bars from `y_low` to `y_high` if present.

    `series` and `style` are the columns that choose a line's colour and its style. A line has a
    gap at a category where it has no value.
    """
    frame = frame.with_columns(pl.col(x).cast(pl.String).fill_null(""))
    categories = frame[x].unique(maintain_order=True)
    named_by = [name for name in (series, style) if name]
    parts = frame.partition_by(named_by) if named_by else [frame]
    step = min(0.06 if lines else 0.18, 0.7 / max(len(parts), 1))
    handles = []
    for i, part in enumerate(parts):
        every = categories.to_frame().with_row_index("_place")
        every = every.join(part, on=x, how="left", maintain_order="left")
        place = every["_place"].to_numpy() + (i - (len(parts) - 1) / 2) * step
        value, low, high = (
            every[name if name in part.columns else y].cast(pl.Float64).to_numpy()
            for name in (y, f"{y}_low", f"{y}_high")
        )
        hue = _place_of(part, frame, series)
        dash = _place_of(part, frame, style) if style else hue // len(COLOURS)
        colour = COLOURS[hue % len(COLOURS)]
        (axes.hlines if horizontal else axes.vlines)(place, low, high, color=colour, linewidth=1.1)
        handles += axes.plot(
            *((value, place) if horizontal else (place, value)),
            color=colour,
            marker=MARKERS[(dash if style else hue) % len(MARKERS)],
            markerfacecolor="white" if dash % 2 else colour,
            markersize=4.5,
            linestyle=LINE_STYLES[dash % len(LINE_STYLES)] if lines else "none",
            linewidth=1.3,
        )
    names = [_short(name) for name in categories]
    along, across = (axes.yaxis, axes.xaxis) if horizontal else (axes.xaxis, axes.yaxis)
    beside = axes.get_gridspec().ncols if axes.get_gridspec() else 1  # type: ignore[union-attr]
    crowded = not horizontal and max(map(wcswidth, names), default=0) * len(names) * beside > 80
    tilt: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    along.set_ticks(range(len(names)), names, **(tilt if crowded else {}))
    across.set_label_text(one_line(label or y))
    across.grid(True)
    if horizontal:
        axes.set_ylim(len(names) - 0.4, -0.6)
    else:
        axes.set_xlim(-0.5, len(names) - 0.5)
    if legend and named_by and parts:
        titles = [" · ".join(map(str, part.select(named_by).row(0))) for part in parts]
        draw_legend(axes, handles, titles, above=horizontal)


def _place_of(part: pl.DataFrame, frame: pl.DataFrame, column: str | None) -> int:
    """Find the part's value among those of the frame's column, in the order that they appear."""
    return (
        frame[column].unique(maintain_order=True).to_list().index(part[column][0]) if column else 0
    )


def draw_legend(
    axes: "Axes", handles: Sequence["Artist"], titles: Sequence[str], above: bool = False
) -> None:
    """Put a legend to the right of the plot, or above it."""
    labels = [_short(title) for title in titles]
    if above:
        axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1.0, 1.0))
    else:
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1.0), handlelength=3)


def mark_level(axes: "Axes", value: float, vertical: bool = False) -> None:
    """Draw the dashed line of chance, or of no effect."""
    line = axes.axvline if vertical else axes.axhline
    line(value, color="#888888", linewidth=0.8, linestyle="--", zorder=1)


def split_into_panels(axes: "Axes", titles: Sequence[str], across: int) -> list["Axes"]:
    """Replace the axes by titled panels, in rows of `across`, that share both of their scales."""
    place = axes.get_subplotspec()
    if len(titles) == 1 or place is None:
        return [axes]
    canvas, grid = axes.figure, place.subgridspec(math.ceil(len(titles) / across), across)
    axes.remove()
    panels: list[Axes] = []
    for number, title in enumerate(titles):
        first = panels[0] if panels else None
        panels.append(canvas.add_subplot(grid[number], sharex=first, sharey=first))
        panels[-1].set_title(_short(title), fontsize=9)
    return panels
