"""Figures, drawn by matplotlib without pyplot or any global setting."""

import io
import logging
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
_MARKERS = "osD^vP"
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
) -> None:
    """Plot column `y` for each category of `x`, with bars from `y_low` to `y_high` if present.

    A line has a gap at a category where its series has no value.
    """
    frame = frame.with_columns(pl.col(x).cast(pl.String).fill_null(""))
    categories = frame[x].unique(maintain_order=True)
    parts = frame.partition_by(series) if series else [frame]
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
        colour = COLOURS[i % len(COLOURS)]
        (axes.hlines if horizontal else axes.vlines)(place, low, high, color=colour, linewidth=1.1)
        handles += axes.plot(
            *((value, place) if horizontal else (place, value)),
            color=colour,
            marker=_MARKERS[i % len(_MARKERS)],
            markersize=4.5,
            linestyle="-" if lines else "none",
            linewidth=1.3,
        )
    names = [_short(name) for name in categories]
    along, across = (axes.yaxis, axes.xaxis) if horizontal else (axes.xaxis, axes.yaxis)
    crowded = not horizontal and max(map(wcswidth, names), default=0) * len(names) > 80
    tilt: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    along.set_ticks(range(len(names)), names, **(tilt if crowded else {}))
    across.set_label_text(one_line(label or y))
    across.grid(True)
    if horizontal:
        axes.set_ylim(len(names) - 0.4, -0.6)
    else:
        axes.set_xlim(-0.5, len(names) - 0.5)
    if series and parts:
        draw_legend(axes, handles, [str(part[series][0]) for part in parts], above=horizontal)


def draw_legend(
    axes: "Axes", handles: Sequence["Artist"], titles: Sequence[str], above: bool = False
) -> None:
    """Put a legend to the right of the plot, or above it."""
    labels = [_short(title) for title in titles]
    if above:
        axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1.0, 1.0))
    else:
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1.0))
