"""The jobs that make the most of a table."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import held
from trace_lib.errors import InputError, check_count
from trace_lib.formats.schema import TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query.buckets import EXACT_ONE
from trace_lib.query.grouping import Key
from trace_lib.query.options import By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.store.database import identifier

_SUMS = {
    "attempts": "is_attempt",
    **{name.lower(): f"is_attempt AND outcome = '{name}'" for name in TERMINATIONS},
    **{
        f"{name}_h": f"requested_{name} * ((closes - opens) / 1e6) / 3600"
        for name in ("cpu", "memory", "gpu")
    },
}
_ROWS = f"""
    SELECT *, true AS is_attempt FROM job_attempts WHERE {IS_ATTEMPT}
    UNION ALL BY NAME SELECT *, false AS is_attempt FROM ({held("requested", "job_requests")})"""


@catalogued(example='by="fail", n=3')
def top_jobs(
    store: StoreLike = None, *, by: By = "attempts", n: int = 10, **options: Unpack[Options]
) -> pd.DataFrame:
    """The largest jobs, each with its owner, its attempts and its resource-hours.

    `evict` to `lost` count its tasks' terminations. `cpu_h`, `memory_h` and `gpu_h` are requests
    times running time inside the window. `share` is its part of the group's total of what it is
    ranked by. Jobs with none of that, and alloc sets, are left out. A row is one job, so it has no
    interval.

    Parameters
    ----------
    by
        What to rank by: "attempts", "evict", "fail", "finish", "kill", "lost", "cpu_h", "memory_h"
        or "gpu_h". Attributes beside it give a ranking for each of their groups.
    n
        The most jobs in a ranking.
    """
    check_count("n", n, 1, 2**63 - 1)
    scope = Scope(store, ["task_events"], **options)
    names = [name.lower() if name in TERMINATIONS else name for name in names_in(by)]
    keys = scope.keys(names, traits={name: Key(name) for name in _SUMS})
    ranks = [key.column for key in keys if key.column in _SUMS] or ["attempts"]
    if len(ranks) > 1:
        raise InputError(f"Rank by one measure, not by both {ranks[0]} and {ranks[1]}.")
    keys = [key for key in keys if key.column not in _SUMS]
    groups = [identifier(key.column) for key in keys]
    further = [
        name for name in ("job", "user", "program", "tier") if identifier(name) not in groups
    ]
    named = ", ".join(key.named_sql for key in [*keys, *map(Key, further)])
    sums = ", ".join(
        f"exact_sum(({sql})::DOUBLE)::DECIMAL(38, 0) AS {m}" for m, sql in _SUMS.items()
    )
    # A bucket returns only its own n largest. The first of them carries the bucket's total.
    within, size = f"PARTITION BY {', '.join(groups)}" if groups else "", ranks[0]
    largest = f"""
        SELECT * EXCLUDE (place) REPLACE (if(place = 1, total, 0)::DECIMAL(38, 0) AS total)
        FROM (
            SELECT *, sum({size}) OVER ({within}) AS total,
                row_number() OVER ({within} ORDER BY {size} DESC, job::TEXT) AS place
            FROM (SELECT {named}, {sums} FROM ({_ROWS}) GROUP BY ALL) WHERE {size} > 0
        )
        WHERE place <= {n}"""
    types = {name: "DOUBLE" if name.endswith("_h") else "BIGINT" for name in _SUMS}
    numbers = ", ".join(f"({m}::HUGEINT / {EXACT_ONE})::{types[m]} AS {m}" for m in _SUMS)
    whole = f"PARTITION BY {', '.join(['cell', *groups])}"
    # Pooled cells can have equally large jobs of one id, which the other columns tell apart.
    largest_first = ", ".join(
        [f"jobs.{size} DESC", "job::TEXT", *map(identifier, [*further, *_SUMS])]
    )
    order = [key.order_sql(name) for key, name in zip(keys, groups, strict=True)]
    with scope.gathered(jobs=largest) as database:
        table = database.sql(f"""
            SELECT * EXCLUDE (total) REPLACE ({numbers}),
                jobs.{size}::HUGEINT / sum(total) OVER ({whole})::HUGEINT AS share,
                row_number() OVER ({whole} ORDER BY {largest_first}) AS rank
            FROM jobs QUALIFY rank <= {n} ORDER BY {", ".join([*order, "rank"])}""").df()
    return scope.finished(table, keys)
