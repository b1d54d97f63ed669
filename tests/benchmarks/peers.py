"""From instance_events shards to five tables, by each tool, as a program of its own.

Usage: python -m tests.benchmarks.peers NAME SHARDS SCRATCH. Each prints the same numbers as CSV.
All follow the thesis's rules, which are the simpler ones to write in the other tools. The peers
compute only these columns, and keep nothing.
"""

import sys
from pathlib import Path

import pandas as pd

AFTER_WINDOW = 2**63 - 1
FIELDS = ["time", "type", "collection_id", "instance_index", "priority", "collection_type"]
# The place of each 2019 event code among the events of one instant.
STEPS = [0, 1, 2, 4, 6, 7, 8, 9, 10, 3, 5]
CODES = {"EVICT": 4, "FAIL": 5, "FINISH": 6, "KILL": 7, "LOST": 8}
TASK = ["cell", "collection_id", "instance_index"]
COLUMNS = {
    "slowdown": ["priority", "tasks", "finished", "mean_slowdown", "p95_slowdown"],
    "task_terminations": ["outcome", "tasks", "mean_terminations", "p95_terminations"],
    "task_outcomes": ["priority", "attempts", "fail_share", "finish_share"],
    "totals": ["jobs", "tasks", "started", "wait_h"],
    "scheduling_delay": ["priority", "overall_attempts", "overall_median_s"],
}


def trace_lib(shards, scratch):
    import trace_lib as tl

    store = tl.ingest(shards, scratch / "store")
    tables = {
        name: tl.borg.TABLES[name](store, by=columns[0] * ("priority" in columns), compat=True)
        for name, columns in COLUMNS.items()
    }
    tables["task_terminations"]["outcome"] = tables["task_terminations"]["outcome"].map(CODES)
    return tables


def polars(shards, _):
    import polars as pl

    col = pl.col
    events = pl.concat(
        pl.scan_ndjson(path, schema=dict.fromkeys(FIELDS, pl.String))
        .cast(pl.Int64)
        .with_columns(cell=pl.lit(path.parent.name, pl.Categorical))
        for path in shards
    )
    time, code, outcome = col("time"), col("type"), col("outcome")
    ends = code.is_between(4, 8)
    closes = ends & (code <= 1).any().over(*TASK, "time") & (time > time.min().over(TASK))
    opens_task = pl.any_horizontal(col(name).ne_missing(col(name).shift()) for name in TASK)
    last_move = pl.when(opens_task | ends | code.is_in([1, 3])).then(code).forward_fill().shift()
    requeued = ~opens_task & (code == 1) & (last_move == 3)
    last_time = time.filter(time < AFTER_WINDOW).max().over("cell")
    attempts = (
        events.with_columns(col("type", "instance_index", "collection_type").fill_null(0))
        .with_columns(last_time=last_time)
        .filter(col("collection_type") == 0)
        .group_by(*TASK, "time", "type")
        .agg(col("priority", "last_time").max())
        .with_columns(step=code.replace_strict(range(11), STEPS) - 11 * closes)
        .sort(*TASK, "time", "step")
        .with_columns(requeued=requeued)
        .with_columns(attempt=(opens_task | col("requeued") | ends.shift(1)).cum_sum())
        .group_by("attempt", maintain_order=True)
        .agg(
            col(*TASK, "requeued", "last_time").first(),
            col("priority").drop_nulls().first(),
            begin=time.first(),
            opening=code.first(),
            queued=time.filter(code == 1).max(),
            enabled=time.filter(code == 2).max(),
            start=time.filter(code == 3).first(),
            end=time.filter(ends).last(),
            outcome=code.filter(ends).last(),
        )
        .with_columns(
            col("priority").drop_nulls().first().over(TASK),
            end=col("end").fill_null(
                pl.when(col("requeued").shift(-1)).then(col("begin").shift(-1))
            ),
            outcome=outcome.fill_null(pl.when(col("requeued").shift(-1)).then(4)),
        )
        .collect()
        .lazy()
    )
    response = col("end") - col("begin")
    tasks = attempts.group_by(TASK).agg(
        col("priority").first(),
        outcome.drop_nulls().last(),
        terminations=outcome.count(),
        ratio=pl.when(
            (outcome.drop_nulls().last() == 6)
            & (col("opening").first() <= 1)
            & (col("begin").first() > 0)
            & (col("end").max() < AFTER_WINDOW)
            & (response.drop_nulls().last() > 0)
        ).then(response.sum() / response.drop_nulls().last()),
    )
    started = (col("start") < AFTER_WINDOW).fill_null(False)
    held = col("start").is_null() & (col("queued") > col("enabled").fill_null(-1)).fill_null(False)
    waits = ~started & ~held & (col("end") == AFTER_WINDOW).fill_null(True)
    ready = pl.coalesce("enabled", "begin")
    delay = (pl.when(started).then("start").otherwise("last_time") - ready) / 1e6
    queries = [
        tasks.group_by("cell", "priority").agg(
            tasks=pl.len(),
            finished=(outcome == 6).sum(),
            mean_slowdown=col("ratio").mean(),
            p95_slowdown=col("ratio").quantile(0.95, "equiprobable"),
        ),
        tasks.drop_nulls("outcome")
        .group_by("cell", "outcome")
        .agg(
            tasks=pl.len(),
            mean_terminations=col("terminations").mean(),
            p95_terminations=col("terminations").quantile(0.95, "equiprobable"),
        ),
        attempts.drop_nulls("outcome")
        .group_by("cell", "priority")
        .agg(
            attempts=pl.len(), fail_share=(outcome == 5).mean(), finish_share=(outcome == 6).mean()
        ),
        attempts.group_by("cell").agg(
            jobs=col("collection_id").n_unique(),
            tasks=pl.struct(TASK[1:]).n_unique(),
            started=started.sum(),
            wait_h=(col("start") - col("begin")).filter(started & (col("begin") > 0)).sum() / 3.6e9,
        ),
        attempts.filter((started | waits) & (col("opening") <= 2) & (ready > 0) & (delay >= 0))
        .group_by("cell", "priority")
        .agg(overall_attempts=pl.len(), overall_median_s=delay.quantile(0.5, "equiprobable")),
    ]
    return dict(zip(COLUMNS, (t.to_pandas() for t in pl.collect_all(queries)), strict=True))


def spark(shards, scratch):
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "8",
        "spark.sql.warehouse.dir": str(scratch),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    schema = ", ".join(f"{name} STRING" for name in FIELDS)
    session.read.json(list(map(str, shards)), schema).createTempView("raw")
    task = "cell, job, idx"
    history = f"PARTITION BY {task} ORDER BY time, step"
    session.sql(f"""
        CACHE TABLE attempts AS WITH typed AS (
            SELECT element_at(split(input_file_name(), '/'), -2) AS cell,
                bigint(collection_id) AS job, int(coalesce(instance_index, '0')) AS idx,
                bigint(time) AS time, int(coalesce(type, '0')) AS type, int(priority) AS priority
            FROM raw WHERE coalesce(collection_type, '0') = '0'),
        once AS (
            SELECT {task}, time, type, max(priority) AS priority, type BETWEEN 4 AND 8 AS ends
            FROM (SELECT /*+ REPARTITION({task}) */ * FROM typed) GROUP BY {task}, time, type),
        stepped AS (
            SELECT *, array{tuple(STEPS)}[type] - IF(ends
                AND min(type) OVER (PARTITION BY {task}, time) <= 1
                AND time > min(time) OVER (PARTITION BY {task}), 11, 0) AS step
            FROM once),
        marked AS (
            SELECT *, lag(ends, 1, true) OVER ({history}) AS follows_end, coalesce(type = 1
                AND lag(IF(ends OR type IN (1, 3), type, NULL)) IGNORE NULLS OVER ({history}) = 3,
                false) AS requeued, first(priority, true) OVER ({history}) AS own
            FROM stepped),
        grouped AS (
            SELECT {task}, attempt, max(own) AS priority, bool_or(requeued) AS requeued,
                min(time) AS begin, min_by(type, (time, step)) AS opening,
                max(IF(type = 1, time, NULL)) AS queued, max(IF(type = 2, time, NULL)) AS enabled,
                min(IF(type = 3, time, NULL)) AS start, max(IF(ends, time, NULL)) AS stop,
                max(IF(ends, type, NULL)) AS ending, max(nullif(time, {AFTER_WINDOW})) AS latest
            FROM (
                SELECT *, count_if(follows_end OR requeued) OVER ({history}) AS attempt FROM marked)
            GROUP BY {task}, attempt)
        SELECT *, IF(lead(requeued) OVER w, 4, ending) AS outcome,
            IF(lead(requeued) OVER w, lead(begin) OVER w, stop) AS end,
            coalesce(start < {AFTER_WINDOW}, false) AS started, coalesce(enabled, begin) AS ready
        FROM grouped WINDOW w AS (PARTITION BY {task} ORDER BY attempt)""")
    session.sql(f"""
        CACHE TABLE tasks AS
        SELECT cell, max(priority) AS priority, count(end) AS terminations,
            max_by(outcome, IF(end IS NULL, NULL, attempt)) AS last,
            IF(last = 6 AND min_by(opening, attempt) <= 1 AND min(begin) > 0
                AND max(end) < {AFTER_WINDOW}, try_divide(
                    sum(end - begin), max_by(end - begin, IF(end IS NULL, NULL, attempt))),
                NULL) AS ratio
        FROM attempts GROUP BY {task}""")
    queries = [
        """SELECT cell, priority, count(*) AS tasks, count_if(last = 6) AS finished,
            avg(ratio) AS mean_slowdown,
            percentile_disc(0.95) WITHIN GROUP (ORDER BY ratio) AS p95_slowdown
        FROM tasks GROUP BY ALL""",
        """SELECT cell, last AS outcome, count(*) AS tasks, avg(terminations) AS mean_terminations,
            percentile_disc(0.95) WITHIN GROUP (ORDER BY terminations) AS p95_terminations
        FROM tasks WHERE last IS NOT NULL GROUP BY ALL""",
        """SELECT cell, priority, count(*) AS attempts, avg(int(outcome = 5)) AS fail_share,
            avg(int(outcome = 6)) AS finish_share
        FROM attempts WHERE outcome IS NOT NULL GROUP BY ALL""",
        """SELECT cell, count(DISTINCT job) AS jobs, count_if(attempt = 1) AS tasks,
            count_if(started) AS started,
            sum(IF(started AND begin > 0, start - begin, 0)) / 3.6e9 AS wait_h
        FROM attempts GROUP BY ALL""",
        f"""SELECT cell, priority, count(*) AS overall_attempts,
            percentile_disc(0.5) WITHIN GROUP (
                ORDER BY (IF(started, start, last_time) - ready) / 1e6) AS overall_median_s
        FROM attempts JOIN (
            SELECT cell, max(latest) AS last_time FROM attempts GROUP BY cell
        ) USING (cell)
        WHERE opening <= 2 AND ready > 0 AND ready < {AFTER_WINDOW} AND (started
            OR coalesce(end = {AFTER_WINDOW}, true)
                AND NOT coalesce(start IS NULL AND queued > coalesce(enabled, -1), false))
        GROUP BY ALL""",
    ]
    return {name: session.sql(sql).toPandas() for name, sql in zip(COLUMNS, queries, strict=True)}


if __name__ == "__main__":
    shards = sorted(Path(sys.argv[2]).glob("*/instance_events-*.gz"))
    tables = globals()[sys.argv[1]](shards, Path(sys.argv[3]))
    chosen = {
        name: table[["cell", *COLUMNS[name]]].astype({"cell": str}).drop_duplicates()
        for name, table in tables.items()
    }
    ordered = {name: table.sort_values(list(table)[:2]) for name, table in chosen.items()}
    print(pd.concat(ordered, names=["table", ""]).droplevel(1).to_csv())
