"""The arguments that all tables take: their types, and the checks of their values."""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Real
from typing import Literal, TypedDict

from trace_lib.errors import InputError
from trace_lib.history.opening import StoreLike as StoreLike
from trace_lib.history.store import Cells
from trace_lib.parallel import Engine

By = str | Iterable[str] | None
Bins = Iterable[float] | None
Pool = bool | Literal["year"]

MAX_EDGES = 200


class Options(TypedDict, total=False):
    """The keywords that every table takes. The `help` of any table describes them."""

    where: str | list[str] | None
    ci: float | None
    seed: int
    cells: Cells
    pool: Pool
    compat: bool
    engine: Engine | str | None


def names_in(by: By) -> list[str]:
    """The names in `by`: a list, or text with commas."""
    if by is not None and not isinstance(by, Iterable):
        raise InputError(f"by is a name or a list of names, not {by!r}.")
    texts = [by] if isinstance(by, str) else [] if by is None else map(str, by)
    return list(dict.fromkeys(filter(None, (n.strip() for t in texts for n in t.split(",")))))


def checked_edges(bins: Bins) -> list[float]:
    try:
        if isinstance(bins, str):
            raise TypeError
        edges = [] if bins is None else [float(edge) for edge in bins]
    except (TypeError, ValueError):
        raise InputError(f"bins must be a list of numbers, not {bins!r:.60}.") from None
    if len(edges) > MAX_EDGES:
        raise InputError(f"bins has {len(edges):,} edges, and the limit is {MAX_EDGES}.")
    if edges and not (edges[0] >= 0 and all(a < b for a, b in pairwise(edges))):
        raise InputError(f"Bin edges must rise from 0 or more, unlike {edges!r:.80}.")
    return edges


def checked_ci(ci: float | None) -> float | None:
    if ci and not (isinstance(ci, Real) and 0.5 <= ci <= 0.99):
        raise InputError(f"ci is a confidence level from 0.5 to 0.99, such as 0.95, not {ci!r}.")
    return ci or None
