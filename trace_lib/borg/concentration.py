"""How much of a total the largest few users, or programs, hold."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.query.grouping import with_first


def concentration(table: pd.DataFrame, of: str, columns: Sequence[str] = ("jobs",)) -> pd.DataFrame:
    """Rank a table's groups by each of some columns, and add them up from the largest down.

    A row has the `measure`, a group's `rank` and `value`, and the `cumulative_share` of the groups
    up to it. Groups that hold nothing have no row. The other columns are of the whole ranking: its
    `groups` and `total`, the shares of the largest group and of the largest 1% and 10% (rounded up
    to whole groups), and the `gini` coefficient, which is 0 if all hold the same and nears 1 if
    one holds all. Rows that do not name their group are left out and counted.

    Parameters
    ----------
    table
        A table with a row for each group, such as `job_outcomes(by="user")`.
    of
        The grouping column that is ranked. Each cell, and each value of any other grouping, has a
        ranking of its own.
    columns
        Counts or sums. A share of the row's `jobs`, such as "fail_share", stands for those jobs.

    Examples
    --------
    >>> from trace_lib import borg
    >>> table = borg.concentration(borg.job_outcomes(by="user"), "user", ["jobs", "fail_share"])
    """
    for name in [of, *columns]:
        check_choice("column", name, list(table.columns))
    by = [name for name in table.attrs.get("by", []) if name != of and name in table]
    keys = ["cell", *by]
    if table.duplicated([*keys, of]).any():
        raise InputError(f"The table must have one row for each {of}: group it by nothing else.")
    rankings = [
        _ranking(rows, of, column).assign(**dict(zip([*keys, "origin"], group, strict=True)))
        for group, rows in table.dropna(subset=of).groupby(
            [*keys, "origin"], sort=False, dropna=False
        )
        for column in columns
        if rows[column].sum() > 0
    ]
    if not rankings:
        raise MissingDataError(f"No {of} in the table has any {' or '.join(columns)}.")
    ranked = with_first(pd.concat(rankings, ignore_index=True), *keys)
    left_out = {cell: dict(counts) for cell, counts in table.attrs.get("left_out", {}).items()}
    if "jobs" in table:
        for cell, jobs in table[table[of].isna()].groupby("cell")["jobs"].sum().items():
            left_out.setdefault(cell, {})[f"jobs without a {of}"] = int(jobs)
    ranked.attrs = {**table.attrs, "by": by, "ci": None, "left_out": left_out}
    return ranked


def _ranking(rows: pd.DataFrame, of: str, column: str) -> pd.DataFrame:
    amounts, measure = rows[column].astype(float).fillna(0), column
    if column.endswith("_share"):
        amounts, measure = (amounts * rows["jobs"]).round(), column.replace("_share", "_jobs")
    order = np.argsort(-amounts.to_numpy(float), kind="stable")
    values, count = amounts.to_numpy(float)[order], len(rows)
    shares = values.cumsum() / values.cumsum()[-1]
    ranking = {
        "measure": measure,
        "rank": np.arange(1, count + 1),
        of: rows[of].to_numpy()[order],
        "value": values,
        "cumulative_share": shares,
        "groups": count,
        "total": math.fsum(values),
        "largest_share": shares[0],
        **{f"top_{n}pct_share": shares[math.ceil(count * n / 100) - 1] for n in (1, 10)},
        "gini": (2 * math.fsum(shares) - 1) / count - 1,
    }
    return pd.DataFrame(ranking)[values > 0]
