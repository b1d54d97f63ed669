"""The options of a trace notebook, stated once and applied to each of its tables."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from trace_lib import borg
from trace_lib.borg.locality import locality_of_jobs
from trace_lib.errors import InputError, MissingDataError, TraceWarning
from trace_lib.history.opening import StoreLike, open_store
from trace_lib.history.store import Store
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.measures import Count
from trace_lib.query.options import By, names_in
from trace_lib.query.question import Question


class Study:
    """A store, and the options that all tables of a notebook share. It displays as the store.

    Parameters
    ----------
    store, cells, where, ci, compat
        As for every table. Empty values mean the sample, all cells, all jobs and no intervals.
    pool
        Pool the cells of each trace.
    by
        Attributes that split every table further.
    published
        Let `beside_published` add the thesis's numbers. They follow its rules, so this implies
        `compat`.
    state_changes
        The thesis's intermediate files, which `borg.slowdown` then reads in place of the store.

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
        cells: Sequence[str] = (),
        pool: bool = False,
        where: str | Sequence[str] = (),
        by: By = None,
        ci: float | None = None,
        compat: bool = False,
        published: bool = False,
        state_changes: Sequence[str] = (),
    ) -> None:
        if state_changes and (where or by or ci):
            raise InputError("State-change files name no jobs, so where, by and ci do not apply.")
        self._store, self._by, self._state_changes = store, names_in(by), state_changes
        self._where = [where] if isinstance(where, str) and where else list(where)
        self._published = published
        self._options: dict[str, Any] = {
            "cells": cells,
            "pool": pool and "year",
            "ci": ci,
            "compat": compat or published,
        }

    def __repr__(self) -> str:
        return "<Study of state-change files>" if self._state_changes else repr(self.trace)

    def _repr_html_(self) -> str | None:
        return None if self._state_changes else self.trace._repr_html_()

    @cached_property
    def trace(self) -> Store:
        """The store, narrowed by `where`."""
        return open_store(self._store).where(self._where)

    @cached_property
    def tier(self) -> str:
        """The attribute that stands for "tier": a job log without tiers has its partition."""
        if self._state_changes or any(profile.tiers for profile in self._profiles):
            return "tier"
        return next((name for name in LIKE_TIERS if name in self.trace.attributes), "user")

    @property
    def by(self) -> list[str]:
        """The attributes that split every table further."""
        return self._named(self._by)

    @property
    def resources(self) -> list[str]:
        """The resources that the cells have: "cpu", "gpu" where there are any, and "memory"."""
        have = {name for profile in self._profiles for name in profile.units or ("cpu", "memory")}
        return [name for name in ("cpu", "gpu", "memory") if name in have] or ["cpu"]

    @property
    def has_states(self) -> bool:
        """Whether a cell is a job log, whose attempts keep the source's word for their end."""
        return any(profile.is_log for profile in self._profiles)

    def table(self, function: Callable[..., pd.DataFrame], *by: str, **more: Any) -> pd.DataFrame:
        """Call a table or a `Question` with the shared options, grouped by `by` and the study's.

        If no row has a value for one of `by`, that is a `MissingDataError`. Where one user has most
        of a cell's jobs, the table's notes say so.
        """
        own = self._named(by)
        if self._state_changes and function is borg.slowdown:
            pool = bool(self._options["pool"])
            return borg.slowdown_from_state_changes(self._state_changes, by=own[0], pool=pool)
        options = {"by": names_in([*self.by, *own]), **self._options, **more}
        # Under compat, `borg.locality` has only the thesis script's columns.
        table = (locality_of_jobs if function is borg.locality else function)(self.trace, **options)
        for name in own:
            if name in table and len(table) and table[name].isna().all():
                raise MissingDataError(f"Nothing in the store states its {name}.")
        for cell, notes in table.attrs.get("notes", {}).items():
            if share := self._one_user_shares.get(cell):
                notes.append(f"{math.floor(100 * share)}% of jobs from one user")
        return table

    def require_retries(self) -> None:
        """Raise `MissingDataError` if all cells are job logs in which no task ran twice."""
        if self._state_changes or not all(profile.is_log for profile in self._profiles):
            return
        retry = "SELECT job FROM attempts WHERE attempt > 0 LIMIT 1"
        if self.trace.sql(retry, cells=self._options["cells"]).empty:
            raise MissingDataError("No task in the log has a second attempt.")

    def beside_published(self, table: pd.DataFrame, name: str, **options: str) -> pd.DataFrame:
        """The table, followed by the rows of `borg.published` if the study is `published`."""
        if not self._published:
            return table
        theirs = borg.published(name, **options)
        both = pd.concat([table, theirs], ignore_index=True)
        cited = {cell: ["whole trace (Maggioni, USI, 2021, draft)"] for cell in theirs["cell"]}
        both.attrs = {**table.attrs, "notes": {**table.attrs.get("notes", {}), **cited}}
        return both

    def summarise(self, table: pd.DataFrame, *keys: str, **columns: Any) -> pd.DataFrame:
        """A row per cell, group and `keys`, with pandas's named aggregations and the same attrs.

        Hours in which a job log is known to lack jobs are left out.
        """
        if "hour" in table:
            for cell, (since, until) in table.attrs.get("complete_h", {}).items():
                complete = table["hour"].between(since - 1, until, inclusive="neither")
                table = table[complete | (table["cell"] != cell)]
        groups = ["cell", *(name for name in self.by if name not in keys), *keys, "origin"]
        rows = table.groupby(groups, sort=False, dropna=False, as_index=False).agg(**columns)
        rows.attrs = table.attrs
        return rows

    @staticmethod
    def columns(table: pd.DataFrame, *names: str) -> list[str]:
        """For `save_table`: the cell, the grouping, and those `names` that exist.

        Each comes with the ends of its interval, if it has one.
        """
        grouping = [
            f"{name}{end}" for name in table.attrs.get("by", []) for end in ("", "_from", "_to")
        ]
        values = [f"{name}{end}" for name in names for end in ("", "_low", "_high")]
        return [name for name in dict.fromkeys(["cell", *grouping, *values]) if name in table]

    @cached_property
    def _one_user_shares(self) -> dict[str, float]:
        """The cells in which one user has most of the jobs. No star shows that."""
        options = {name: self._options[name] for name in ("cells", "pool")}
        try:
            with warnings.catch_warnings(action="ignore", category=TraceWarning):
                users = Question("jobs", submitted=Count())(self.trace, by="user", **options)
        except MissingDataError:
            return {}
        users["share"] = users["submitted"] / users.groupby("cell")["submitted"].transform("sum")
        most = users[users["user"].notna() & (users["share"] > 0.5)]
        return dict(zip(most["cell"], most["share"], strict=True))

    @cached_property
    def _profiles(self) -> list[Any]:
        return [cell.record.profile for cell in self.trace.select(self._options["cells"])]

    def _named(self, by: Sequence[str]) -> list[str]:
        return [self.tier if name == "tier" else name for name in by]
