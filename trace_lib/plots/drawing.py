"""A whole figure: the looks, legend and notes that its plots share, and its files."""

import functools
import io
import re
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox

from trace_lib.plots.style import COLORS_OF, NOT_ENDED, Look
from trace_lib.plots.words import capital

_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
}
# A tight bounding box would change the width, and LaTeX would then rescale the text.
_SAVING: dict[Any, Any] = {"svg.hashsalt": "trace-lib", "pdf.fonttype": 42, "savefig.bbox": None}
_SAVING |= {"figure.constrained_layout.use": False, "figure.autolayout": False}
_SLACK_IN = 0.03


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
            return Look(list(own).index(value) % (5 if key == "state" else 6), own[value])
        return self.looks.setdefault(label, Look(len(self.looks) + 5 * bool(own and value)))

    def show_legend(self, ax: Axes) -> None:
        """One legend above all panels, in as few rows as fit."""
        figure, labels = ax.figure.figure, list(self.entries)
        if self.legend and self.legend in [*figure.legends, *(a.get_legend() for a in figure.axes)]:
            self.legend.remove()
        handle = 0.9 if all(isinstance(each, Patch) for each in self.entries.values()) else 1.8
        widths = [0.1 * handle + 0.11 + 0.046 * len(t) * (1 + t.isupper() / 2) for t in labels]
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


def origin_of(table: pd.DataFrame) -> str:
    """Such as "Synthetic data", or "" if all of it is real."""
    origins = set(table["origin"].dropna().unique()) if "origin" in table else set()
    unreal = " and ".join(sorted(map(str, origins - {"real", "published"})))
    return unreal and capital(f"{'partly ' * ('real' in origins)}{unreal} data")


def _above(ax: Axes) -> Any:
    """Where a lone legend stands: on the Axes, or on the title that the author has given it."""
    points = 16 if ax.get_title() or ax.get_title("left") else 6
    return ax.bbox.translated(0, ax.bbox.height + points * ax.figure.dpi / 72)


def render(figure: Figure) -> dict[str, bytes]:
    """Its files by extension. It keeps its size, unless a legend or label lies beyond its edge."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    content, files = figure.get_tightbbox(), {}
    fits = all(figure.bbox_inches.padded(_SLACK_IN).contains(*xy) for xy in content.corners())
    page = None if fits else Bbox.union([figure.bbox_inches, content.padded(_SLACK_IN)])
    with mpl.rc_context(_SAVING):
        figure.set_layout_engine(None)  # so that all are laid out alike
        for extension, metadata in _METADATA.items():
            drawn = io.BytesIO()
            figure.savefig(drawn, format=extension, metadata=metadata, dpi=250, bbox_inches=page)
            files[f".{extension}"] = drawn.getvalue()
        figure.set_layout_engine(engine)
    # matplotlib names a clip path by a hash of its corners, whose last bits vary between runs.
    for number, name in enumerate(re.findall(rb'<clipPath id="(p\w{10})"', files[".svg"])):
        files[".svg"] = files[".svg"].replace(name, b"clip%d" % number)
    return files
