"""One look for every figure: paper sizes and colour-blind-safe colours."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from trace_lib.errors import check_choice

# Keywords for matplotlib, such as a series' colour, marker and label.
Look = dict[str, Any]

WIDTH_INCHES = {"column": 3.33, "page": 7.0}

# Paul Tol's "muted" scheme, for cells, policies and algorithms.
PALETTE = (
    *("#332288", "#CC6677", "#44AA99", "#DDCC77", "#88CCEE", "#882255", "#117733", "#999933"),
    *("#AA4499", "#777777", "#000000", "#EE7733"),
)
# Okabe and Ito's scheme.
OUTCOME_COLORS = {
    "EVICT": "#E69F00",
    "FAIL": "#D55E00",
    "FINISH": "#009E73",
    "KILL": "#0072B2",
    "LOST": "#CC79A7",
}
# Tiers are ordered, so their colours are steps of viridis.
TIER_COLORS = {
    "free": "#E5D619",
    "batch": "#5EC962",
    "mid": "#21918C",
    "production": "#3B528B",
    "monitoring": "#440154",
}
# A job log's own words. The commonest for each termination has that termination's colour.
STATE_COLORS = {
    **OUTCOME_COLORS,
    **{"PREEMPTED": "#E69F00", "REQUEUED": "#F0E442", "NODE_FAIL": "#999933", "FAILED": "#D55E00"},
    **{"TIMEOUT": "#882255", "OUT_OF_MEMORY": "#CC79A7", "COMPLETED": "#009E73"},
    **{"CANCELLED": "#0072B2", "RUNNING": "#BBBBBB", "PENDING": "#88CCEE"},
}
PHASE_COLORS = {"running": "#332288", "queued": "#88CCEE", "resubmitting": "#CC6677"}
MISSING_COLOR = "#BBBBBB"
MARKERS = "osD^vP<X>hp8"
# The columns whose values have the same colour in every figure, and need no title in a legend.
COLORS_OF = {
    "tier": TIER_COLORS,
    "outcome": OUTCOME_COLORS,
    "phase": PHASE_COLORS,
    "state": STATE_COLORS,
}
# A line to compare the data with, such as zero or chance.
GUIDE: Look = {"color": "#777777", "linewidth": 0.6, "zorder": 1}

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "figure.dpi": 150,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}


def use_style() -> None:
    """Make the paper style matplotlib's default. `subplots` does this for you."""
    mpl.rcParams.update(_STYLE)


def subplots(
    nrows: int = 1, ncols: int = 1, *, width: str = "column", height: float = 2.2, **options: Any
) -> tuple[Figure, Any]:
    """`pyplot.subplots` in the paper style, one "column" (3.33 in) or a "page" (7 in) wide.

    Parameters
    ----------
    nrows, ncols, **options
        As for `pyplot.subplots`.
    width
        "column" or "page".
    height
        Inches per row.

    Examples
    --------
    >>> from trace_lib import plots
    >>> figure, (left, right) = plots.subplots(1, 2, width="page")
    """
    check_choice("width", width, WIDTH_INCHES)
    use_style()
    return plt.subplots(nrows, ncols, figsize=(WIDTH_INCHES[width], height * nrows), **options)


def nth_look(number: int, label: str) -> Look:
    """The look of a series that has no colour of its own."""
    color, marker = PALETTE[number % len(PALETTE)], MARKERS[number % len(MARKERS)]
    return {"color": color, "marker": marker, "label": label}
