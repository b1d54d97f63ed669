"""The options of a trace notebook, stated once and applied to each of its tables."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from trace_lib import borg
from trace_lib.history.opening import StoreLike, open_store
from trace_lib.query.grouping import By, names_in


class Study:
    """A store, and the options that all tables of a notebook share. It displays as the store.

    Parameters
    ----------
    store, where
        `trace` is the store, narrowed by `where`. Empty values mean the sample, and all its jobs.
    by
        Attributes that split every table further.
    pool
        Pool the cells of each trace.
    **options
        The other options of every table, such as `cells`, `ci` and `compat`.

    Examples
    --------
    >>> import trace_lib as tl
    >>> from trace_lib import borg
    >>> study = tl.Study(where=["priority > 0"], by=["scheduling_class"])
    >>> table = study.table(borg.slowdown, "tier")
    """

    def __init__(
        self,
        store: StoreLike = None,
        *,
        where: str | Sequence[str] | None = None,
        by: By = None,
        pool: bool = False,
        **options: Any,
    ) -> None:
        self.trace = open_store(store).where(where if isinstance(where, str) else list(where or []))
        self._by, self._options = names_in(by), {"pool": bool(pool) and "year", **options}

    def __repr__(self) -> str:
        return repr(self.trace)

    def _repr_html_(self) -> str | None:
        return self.trace._repr_html_()

    def table(self, function: Callable[..., pd.DataFrame], *by: str, **more: Any) -> pd.DataFrame:
        """Call a table or a `Question` with the shared options, grouped by `by` and the study's."""
        more |= {"all_columns": True} if function is borg.locality else {}
        return function(self.trace, **{"by": [*self._by, *by], **self._options, **more})
