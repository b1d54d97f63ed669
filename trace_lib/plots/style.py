"""One look for every figure: a venue's sizes, and series that differ in black and white too."""

from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from msgspec.structs import asdict

from trace_lib.errors import InputError
from trace_lib.project import Style, checked, read_project

Width = str | float
_WIDTHS_IN = {"acm": (3.33, 7.0), "ieee": (3.48, 7.13), "usenix": (3.33, 7.0)}
PALETTE = (
    *("#2B5593", "#D1603D", "#3E9C7F", "#8A4F9E", "#C28E1B", "#5AA9D6", "#7A2E2E", "#666666"),
    *("#D67BA8", "#6B7F1F", "#000000", "#9C8468"),
)
# These differ in lightness as well as in hue, and stack in this order.
OUTCOME_COLORS = {
    "FINISH": "#7FC8A4",
    "KILL": "#3B78B5",
    "FAIL": "#8E1B16",
    "EVICT": "#E58F1F",
    "LOST": "#A569A0",
}
TIER_COLORS = {
    "free": "#E9A050",
    "batch": "#3E9C7F",
    "mid": "#B5487A",
    "production": "#2B5593",
    "monitoring": "#1B1B2F",
}
# A job log's own words. The commonest for each termination has that termination's colour.
_STATES = ("COMPLETED", "CANCELLED", "FAILED", "PREEMPTED", "TIMEOUT")
NOT_ENDED = "not ended"
# The columns whose values keep their order and look in every figure.
COLORS_OF = {
    "tier": TIER_COLORS,
    "outcome": OUTCOME_COLORS | {"ended otherwise": "#4B3F72"},
    "termination": OUTCOME_COLORS,
    "phase": {"running": PALETTE[0], "queued": PALETTE[5], "resubmitting": PALETTE[1]},
    "held": {"All jobs": "#222222", **{f"{n} jobs": c for n, c in [*OUTCOME_COLORS.items()][1:]}},
    "state": OUTCOME_COLORS | dict(zip(_STATES, OUTCOME_COLORS.values(), strict=True)),
}
GUIDE: dict[str, Any] = {"color": "0.3", "gapcolor": "white", "lw": 0.6, "ls": "--", "zorder": 1}

_MARKERS = "osD^vP<X>hp8"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2)), (0, (8, 1.5)))
_GREYS = ("0.75", "1", "0.1", "0.45", "1", "1", "0.9", "0.6", "0.9")
_HATCHES = ("", "/////", "", "", "xxxxx", "....", "\\\\\\\\\\", "----", "||||")
_SETTINGS: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize"), 8.5),
    **dict.fromkeys(("legend.fontsize", "xtick.labelsize", "ytick.labelsize"), 7.5),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("axes.axisbelow", "figure.constrained_layout.use"), True),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 3),
    **dict.fromkeys(("grid.linewidth", "hatch.linewidth"), 0.4),
    **{"axes.titlepad": 8, "axes.titley": 1},  # a fixed place spares a pass of layout
    "grid.color": "#E0E0E0",
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "mathtext.fontset": "stix",
    "figure.dpi": 150,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
_in_use: list[Style] = []


class Look(NamedTuple):
    """How the series with this number is drawn. -1 is for what has not ended, or the rest."""

    number: int
    color: str = ""

    def line(self) -> dict[str, Any]:
        color = self.color or PALETTE[self.number % len(PALETTE)]
        grey = "0.45" if self.number >= len(_DASHES) else "0"
        color = "0.6" if self.number < 0 else grey if current().monochrome else color
        return {"color": color, "linestyle": _DASHES[self.number % len(_DASHES)]}

    def point(self) -> dict[str, Any]:
        is_hollow = current().monochrome and self.number % 2
        face = {"mfc": "white", "mew": 0.7} if is_hollow else {"mew": 0}
        return self.line() | face | {"marker": _MARKERS[self.number % len(_MARKERS)]}

    def fill(self) -> dict[str, Any]:
        if not current().monochrome:
            color = self.line()["color"] if self.number >= 0 else "#DDDDDD"
            return {"facecolor": color, "edgecolor": "white", "linewidth": 0}
        number = self.number % len(_GREYS)
        grey, hatch = (_GREYS[number], _HATCHES[number]) if self.number >= 0 else ("1", "")
        return {"facecolor": grey, "hatch": hatch, "edgecolor": "0", "linewidth": 0.3}


def use_style(**options: Any) -> None:
    """Set the style of all later plots, yours too. Options override those of trace-lib.toml.

    Parameters
    ----------
    venue, column_in, page_in, font
        "acm", "ieee" or "usenix", or your own widths in inches and font family.
    monochrome
        Use greys, hatches and dashes.
    labels
        New words for values and axes, such as `{"batch": "Best effort"}`.
    stars, little_data
        Whether to star a mark that is mostly one job, and to pale one of under ten jobs.

    Examples
    --------
    >>> from trace_lib import plots
    >>> plots.use_style(venue="acm", labels={})
    """
    style = checked(asdict(read_project().style) | options, Style, "style")
    _in_use[:] = [style]
    lines = [Look(number).line() for number in range(len(PALETTE))]
    varied = ["color", "linestyle"] if style.monochrome else ["color"]
    mpl.rcParams.update(_SETTINGS)
    mpl.rc("axes", prop_cycle=cycler(**{key: [line[key] for line in lines] for key in varied}))
    # STIX is a Times that comes with matplotlib, so every machine gives the same bytes.
    mpl.rc("font", family=[style.font or "STIXGeneral", "DejaVu Sans"])
    mpl.rc("figure", figsize=(inches("column"), 2))


def current() -> Style:
    if not _in_use:
        use_style()
    return _in_use[0]


def inches(width: Width) -> float:
    column, page = _WIDTHS_IN[current().venue]
    named = {"column": current().column_in or column, "page": current().page_in or page}
    if width not in named and (isinstance(width, str) or not 0 < width < 100):
        raise InputError(f'The width must be "column", "page" or inches, not {width!r}.')
    return named[width] if isinstance(width, str) else width


def subplots(
    nrows: int = 1, ncols: int = 1, *, width: Width = "column", height: float = 2, **options: Any
) -> tuple[Figure, Any]:
    """`pyplot.subplots` in the style: a "column", a "page" or inches wide, and `height` per row."""
    return plt.subplots(nrows, ncols, figsize=(inches(width), height * nrows), **options)
