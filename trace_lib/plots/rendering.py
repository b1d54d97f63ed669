"""A figure as PDF, SVG and PNG, with the same bytes each time."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from trace_lib.files import output_file

_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
}
# A tight bounding box would change the width, and LaTeX would then rescale the text.
_SETTINGS: dict[Any, Any] = {"svg.hashsalt": "trace-lib", "pdf.fonttype": 42, "savefig.bbox": None}
_SETTINGS |= {"figure.constrained_layout.use": False, "figure.autolayout": False}
_SLACK_INCHES = 0.03


def write_figure(figure: Figure, path_for: Callable[[str], Path]) -> None:
    """It is laid out once, and keeps its size unless a legend or label lies beyond its edge."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    content = figure.get_tightbbox()
    fits = all(figure.bbox_inches.padded(_SLACK_INCHES).contains(*xy) for xy in content.corners())
    page = None if fits else Bbox.union([figure.bbox_inches, content.padded(_SLACK_INCHES)])
    with mpl.rc_context(_SETTINGS):
        figure.set_layout_engine(None)
        for extension, metadata in _METADATA.items():
            drawn = io.BytesIO()
            figure.savefig(drawn, format=extension, metadata=metadata, dpi=250, bbox_inches=page)
            with output_file(path_for(f".{extension}")) as file:
                file.write(
                    _renumbered(drawn.getvalue()) if extension == "svg" else drawn.getvalue()
                )
        figure.set_layout_engine(engine)


def _renumbered(svg: bytes) -> bytes:
    """matplotlib names a clip path by a hash of its corners, whose last bits vary between runs."""
    numbers: dict[bytes, int] = {}

    def renumber(match: re.Match[bytes]) -> bytes:
        return b"%bclip%d" % (match[1], numbers.setdefault(match[2], len(numbers)))

    return re.sub(rb'(url\(#|<clipPath id=")(p[0-9a-f]{10})', renumber, svg)
