"""What the plots of one figure share: their looks, their legend, and what the caption must say."""

import functools
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from trace_lib.plots.style import COLORS_OF, NOT_ENDED, Look
from trace_lib.plots.words import capital


@dataclass
class Drawing:
    tables: list[tuple[Axes, pd.DataFrame]] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # what the marks mean, in order
    looks: dict[str, Look] = field(default_factory=dict)
    entries: dict[str, Any] = field(default_factory=dict)  # of the legend
    value: str = ""  # the first column that was drawn
    legend: Any = None
    origin: Any = None  # the label of data that is not real

    def look(self, key: str, value: Any, label: str) -> Look:
        """A series has one look in all panels. Tiers and outcomes have theirs in all figures."""
        own = COLORS_OF.get(key, {})
        if pd.isna(value) or value in (NOT_ENDED, "others", "unexplained"):
            return Look(-1)
        if value in own:
            return Look(list(own).index(value) % 5, own[value])
        return self.looks.setdefault(label, Look(len(self.looks) + 5 * bool(own and value)))

    def show_legend(self, ax: Axes) -> None:
        """One legend above all panels, in as few rows as fit."""
        figure, labels = root_of(ax), list(self.entries)
        if self.legend and self.legend in [*figure.legends, *(a.get_legend() for a in figure.axes)]:
            self.legend.remove()
        handle = 0.9 if all(isinstance(each, Patch) for each in self.entries.values()) else 1.8
        widths = [
            0.105 * (handle + 1) + 0.046 * len(t) + 0.024 * sum(map(str.isupper, t)) for t in labels
        ]
        room = figure.get_figwidth() - 0.2 * bool(self.origin)
        counts = (-(-len(labels) // rows) for rows in range(1, len(labels) + 1))
        columns = next((n for n in counts if sum(max(widths[i::n]) for i in range(n)) < room), 1)
        labels = [label for i in range(columns) for label in labels[i::columns]]  # to read across
        shape: dict[str, Any] = {"ncols": columns, "handlelength": handle, "handletextpad": 0.3}
        shape |= {"columnspacing": 0.7, "labelspacing": 0.2, "borderaxespad": 0.15, "borderpad": 0}
        handles = [self.entries[label] for label in labels]
        if len(figure.axes) > 1:
            self.legend = figure.legend(handles, labels, loc="outside upper center", **shape)
        else:
            self.legend = ax.legend(handles, labels, loc="lower right", **shape)
            self.legend.get_bbox_to_anchor = functools.partial(_above, ax)

    def label_origin(self, figure: Figure, text: str) -> None:
        """Say at the figure's edge, once, if its data is made up, and not just simulated."""
        panels = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
        if panels and self.origin is None and text and not text.lower().endswith("simulated data"):
            look: dict[str, Any] = {"rotation": 270, "va": "center", "size": 7, "color": "0.4"}
            place = (1, 0.5), (4, 0), "axes fraction", "offset points"
            self.origin = panels[-1].annotate(text, *place, gid="origin", **look)


def drawing_of(figure: Figure) -> Drawing:
    return vars(figure).setdefault("_trace_lib_drawing", Drawing())  # type: ignore[no-any-return]


def root_of(ax: Axes) -> Figure:
    return ax.get_figure(root=True)  # type: ignore[return-value]


def origin_of(table: pd.DataFrame) -> str:
    """Such as "Synthetic data", or "" if all of it is real."""
    origins = set(table["origin"].dropna().unique()) if "origin" in table else set()
    unreal = " and ".join(sorted(map(str, origins - {"real", "published"})))
    return unreal and capital(f"{'partly ' * ('real' in origins)}{unreal} data")


def _above(ax: Axes) -> Any:
    """Where a lone legend stands: on the Axes, or on the title that the author has given it."""
    points = 16 if ax.get_title() or ax.get_title("left") else 6
    return ax.bbox.translated(0, ax.bbox.height + points * root_of(ax).dpi / 72)
