"""What stands around the data: the legend above it, and the strip of caveats at the foot.

A figure keeps its width, and grows taller to hold these.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import offset_copy

from trace_lib.plots.notes import caveats_of
from trace_lib.plots.style import Look

_CAVEAT_POINTS, _LEGEND_POINTS = 6, 7
_CAVEAT_LINE_INCHES = 0.105
_LABEL_LINE_INCHES = 0.15
# The inches by which each figure has grown, for its "caveats" and for its "labels".
_GROWTH: WeakKeyDictionary[Figure, dict[str, float]] = WeakKeyDictionary()


def figure_of(ax: Axes) -> Figure:
    """The whole figure, through any subfigure."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def fit_across(ax: Axes, labels: Sequence[str], *, points: float = 7, places: float = 0) -> bool:
    """Whether level labels, one in each of the x axis's equal places, stay clear of each other."""
    longest = max(((len(a) + len(b)) / 2 for a, b in pairwise(labels)), default=0)
    return (0.6 * longest + 0.25) * points / 72 <= _inches_wide(ax) / (places or len(labels))


def legend_above(ax: Axes, title: str) -> None:
    """A legend above the Axes and its row of sizes, where it covers no data."""
    labels = ax.get_legend_handles_labels()[1]
    if labels in ([], ["all"]):
        return
    if earlier := ax.get_legend():
        earlier.remove()
    legend: Any = ax.legend(
        title=title or None,
        alignment="left",
        loc="lower left",
        bbox_to_anchor=(0, 1.02),
        bbox_transform=offset_copy(ax.transAxes, figure_of(ax), y=headroom(ax), units="points"),
        borderaxespad=0,
        borderpad=0,
        **legend_shape(labels, _inches_wide(ax)),
    )
    for handle in legend.legend_handles:
        handle.set_alpha(1)  # The first mark of a series may be a pale one.


def legend_shape(labels: list[str], inches: float) -> Look:
    """Options for a legend that fits this width in as few, and as even, rows as it can."""
    ems = 72 * inches / _LEGEND_POINTS
    for rows in range(1, len(labels) + 1):
        columns = [labels[first : first + rows] for first in range(0, len(labels), rows)]
        if sum(max(map(_width, column)) + 2.6 for column in columns) <= ems:
            break
    return {"ncols": len(columns), "columnspacing": 1.0, "handlelength": 1.2, "handletextpad": 0.4}


def headroom(ax: Axes) -> float:
    """The points that the sizes and the legend take above the Axes."""
    above = [*(text for text in ax.texts if text.get_gid() == "size"), ax.get_legend()]
    tops = [artist.get_window_extent().y1 for artist in above if artist]
    return float(max([ax.bbox.y1, *tops]) - ax.bbox.y1) * 72 / figure_of(ax).dpi


def make_room(ax: Axes) -> None:
    """Give each row of panels the height that sizes, legends and upright labels take from it."""
    figure, grid = figure_of(ax), ax.get_gridspec()
    inches = max(0, *map(_inches_of_labels, figure.axes))
    _grow(figure, "labels", inches * (grid.nrows if grid else 1))


def write_caveats(figure: Figure) -> None:
    """Set the caveats in a strip at the foot. The figure grows by every line after the first."""
    if not (phrases := caveats_of(figure).face()):
        return
    lines = _wrapped(phrases, 0.92 * 72 * figure.get_figwidth() / _CAVEAT_POINTS)
    for old in [text for text in figure.texts if text.get_gid() == "origin"]:
        old.remove()
    before = figure.get_figheight()
    added = _grow(figure, "caveats", (len(lines) - 1) * _CAVEAT_LINE_INCHES)
    height = before + added
    layout: Any = figure.get_layout_engine()
    if layout is not None and hasattr(layout, "get") and "rect" in layout.get():
        strip = len(lines) * _CAVEAT_LINE_INCHES / height
        layout.set(rect=(0, strip, 1, 1 - strip))
    elif added:
        bottom, top = figure.subplotpars.bottom, figure.subplotpars.top
        figure.subplots_adjust(
            bottom=(bottom * before + added) / height, top=(top * before + added) / height
        )
    look: Look = {"size": _CAVEAT_POINTS, "color": "#555555", "parse_math": False}
    figure.text(0.008, 0.015 / height, "\n".join(lines), gid="origin", va="bottom", **look)


def _grow(figure: Figure, reason: str, inches: float) -> float:
    """Make the figure this much taller for a reason, in all. Returns the inches just added."""
    growth = _GROWTH.setdefault(figure, defaultdict(float))
    added, growth[reason] = inches - growth[reason], inches
    if added:
        figure.set_figheight(figure.get_figheight() + added)
    return added


def _inches_of_labels(ax: Axes) -> float:
    """What lies above and below the Axes, beyond one line of labels and one of a legend."""
    upright = [tick for tick in ax.get_xticklabels() if tick.get_rotation()]
    below = max((tick.get_window_extent().height for tick in upright), default=0)
    usual = _LABEL_LINE_INCHES * (2 if ax.get_legend() else 1)
    return headroom(ax) / 72 + below / figure_of(ax).dpi - usual


def _inches_wide(ax: Axes) -> float:
    return float(ax.get_position().width * figure_of(ax).get_figwidth())


@cache
def _width(text: str) -> float:
    """The width of a text in ems, which are its font's size."""
    font = FontProperties(size=1)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _wrapped(phrases: list[str], ems: float) -> list[str]:
    """Lines of this width, which break between phrases or within a long one."""
    lines: list[str] = []
    for phrase in (text + "." * (len(phrases) > 1) for text in phrases):
        for piece in [phrase] if _width(phrase) <= ems / 2 else phrase.split():
            if lines and _width(f"{lines[-1]} {piece}") <= ems:
                lines[-1] += f" {piece}"
            else:
                lines.append(piece)
    return lines
