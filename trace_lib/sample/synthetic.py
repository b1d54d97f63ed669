"""A made-up Borg cell, fitted to nothing: its machines and jobs, and what a trace shows of them."""

from dataclasses import fields

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trace_lib.formats.schema import AFTER_WINDOW, HOUR, SECOND, WINDOW_OPENS
from trace_lib.sample.scheduler import NEVER, WINDOW_CLOSES, Machine, Scheduler, Task

_MACHINE_SHAPES = np.array([(0.5, 0.25), (1.0, 0.5), (0.75, 0.375), (0.375, 0.25), (1.0, 1.0)])
_TIERS = pd.DataFrame(
    [
        ((0, 25, 25), 0.34, 20.0, 900, 0),
        ((103, 107, 115), 0.36, 8.0, 800, 1),
        ((116, 118, 119), 0.10, 3.0, 800, 1),
        ((120, 200, 200), 0.16, 1.0, 900, 2),
        ((360, 360, 450), 0.04, 0.5, 900, 3),
    ],
    columns=["priorities", "share", "delay_s", "duration_s", "scheduling_class"],
)
_BATCH, _PRODUCTION = 1, 3
# The first jobs are fixed, so that a small sample has every tier and every kind of job too.
_SERVICE, _ALLOC_SET, _CRASH_LOOP = 3, 5, 7
_JOBS_PER_ALLOC_SET = 197
_JOBS_PER_PROGRAM = 12
_CPU_PER_MACHINE = 0.26
_JOB_COLUMNS = ("job", "priority", "scheduling_class", "alloc_set", "alloc_job")
_RESIZED_AFTER = 900 * SECOND


def _resource(amount: object) -> NDArray[np.float64]:
    """Round up to binary fractions, as in the trace, so that text and numbers agree exactly."""
    return np.asarray(np.ceil(np.minimum(np.asarray(amount), 0.2) * 2**16) / 2**16)


def _span(rng: np.random.Generator, median_s: object, sigma: float, n: int) -> NDArray[np.int64]:
    return np.asarray(np.asarray(median_s) * rng.lognormal(0, sigma, n) * SECOND + 1, np.int64)


def draw_machines(rng: np.random.Generator, jobs: pd.DataFrame) -> pd.DataFrame:
    """Enough machines for the jobs on average. Every fourth is away for about half an hour."""
    running = np.minimum(jobs.duration, jobs.killed.clip(upper=WINDOW_CLOSES) - jobs.submit)
    n = max(4, round((jobs.tasks * jobs.cpu * running).sum() / WINDOW_CLOSES / _CPU_PER_MACHINE))
    shapes = _MACHINE_SHAPES[rng.choice(len(_MACHINE_SHAPES), n, p=[0.4, 0.25, 0.17, 0.12, 0.06])]
    leaves = rng.integers(WINDOW_OPENS + HOUR, WINDOW_CLOSES - 6 * HOUR, n)
    leaves[np.arange(n) % 4 > 0] = NEVER
    return pd.DataFrame(
        {
            "machine": 1 + 7 * np.arange(n),
            "cpu": shapes[:, 0],
            "memory": shapes[:, 1],
            "leaves": leaves,
            "returns": leaves + _span(rng, 1800, 0.5, n),
        }
    )


def _draw_programs(rng: np.random.Generator, n: int, largest: int) -> pd.DataFrame:
    """What the jobs of one program have in common. Some programs have a bug for some hours."""
    tier = rng.choice(len(_TIERS), n, p=_TIERS.share)
    tier[: _CRASH_LOOP + 1] = [0, 1, 2, 3, 4, _PRODUCTION, _PRODUCTION, 0]
    tasks = np.minimum((1 - rng.random(n)) ** (-1 / 0.62), largest)
    cpu = _resource(rng.lognormal(np.log(0.075), 0.5, n) / tasks**0.25)
    bug_begins = rng.integers(WINDOW_OPENS - 6 * HOUR, WINDOW_CLOSES, n)
    return pd.DataFrame(
        {
            "logical_name": [f"program-{number:010x}" for number in rng.integers(16**10, size=n)],
            "user": [f"user-{number:03}" for number in rng.zipf(1.3, n) % 200],
            "tier": tier,
            "priority": np.array(_TIERS.priorities.tolist())[tier, rng.integers(3, size=n)],
            "scheduling_class": _TIERS.scheduling_class.to_numpy()[tier],
            "tasks": tasks,
            "duration": _span(rng, _TIERS.duration_s.to_numpy()[tier], 1.0, n),
            "cpu": cpu,
            "memory": _resource(cpu * rng.lognormal(np.log(0.45), 0.5, n)),
            "used_share": rng.beta(3, 3, n),
            "resized": rng.random(n) < 0.4,
            "reruns": (rng.random(n) < 0.06) * rng.integers(1, 4, n),
            "kill_risk": rng.beta(0.7, 3.5, n),
            "bug_begins": bug_begins,
            "bug_ends": bug_begins + (rng.random(n) < 0.3) * _span(rng, 12 * 3600, 0.5, n),
        }
    )


def _draw_arrivals(rng: np.random.Generator, n: int) -> NDArray[np.int64]:
    """Times that are three times as dense at two in the afternoon as at two at night."""
    moments = rng.integers(WINDOW_OPENS, WINDOW_CLOSES, 4 * n + 64)
    busyness = 1 - 0.5 * np.cos(2 * np.pi * (moments / HOUR - 2) / 24)
    return moments[rng.random(len(moments)) * 1.5 < busyness][:n]


def draw_jobs(rng: np.random.Generator, events: int) -> pd.DataFrame:
    """Jobs that make about `events` events. They refer only to jobs with lower ids."""
    largest = max(3, events // 250)
    # More jobs are drawn than are needed, and the list is cut at the end.
    n = int(events / 4 / largest**0.3) + _CRASH_LOOP + 1
    index = np.arange(n)
    count = n // _JOBS_PER_PROGRAM + _CRASH_LOOP + 1
    programs = _draw_programs(rng, count, largest)
    # Small programs recur most.
    weights = rng.lognormal(0, 1, count) / programs.tasks**0.15
    weights[_ALLOC_SET : _CRASH_LOOP + 1] = 0
    program = rng.choice(count, n, p=weights / weights.sum())
    program[: _CRASH_LOOP + 1] = range(_CRASH_LOOP + 1)
    alloc_set, tenant = (index % _JOBS_PER_ALLOC_SET == _ALLOC_SET + step for step in (0, 1))
    program[alloc_set], program[tenant] = _ALLOC_SET, _ALLOC_SET + 1
    jobs = programs.iloc[program].reset_index(drop=True).assign(job=1 + 13 * index)

    crashing = index == _CRASH_LOOP
    service = (jobs.tier >= _PRODUCTION) & (rng.random(n) < 0.04) & ~tenant | (index == _SERVICE)
    service |= alloc_set
    tasks = np.minimum(np.ceil(jobs.tasks * rng.uniform(0.5, 1.2, n)), largest).astype(int)
    tasks = tasks.mask(service, np.minimum(tasks, 2)).mask(crashing, 1 + events // 20_000)
    submit = _draw_arrivals(rng, n)
    submit[service & (rng.random(n) < 0.75) | (index == _SERVICE)] = 0
    submit[crashing] = WINDOW_OPENS + rng.integers(6 * HOUR, 30 * HOUR)
    child = (rng.random(n) < 0.25) & (index > _CRASH_LOOP) & ~service & ~tenant
    follows = np.where(tenant, index - 1, np.maximum.accumulate(np.where(child, 0, index)))
    later = np.maximum(submit[follows], WINDOW_OPENS) + _span(rng, 180, 0.3, n)
    submit = np.where(child | tenant, np.minimum(later, WINDOW_CLOSES - 1), submit)

    duration = _span(rng, jobs.duration / SECOND, 0.6, n)
    duration = np.where(service, rng.integers(30 * HOUR, 200 * HOUR, n), duration)
    duration[alloc_set], duration[crashing] = NEVER, 120 * SECOND
    kill_risk = np.where(child, 0.5, 0.02 * np.log2(tasks)) + jobs.kill_risk
    doomed = (rng.random(n) < kill_risk) & ~alloc_set & (index > _CRASH_LOOP)
    killed = np.maximum(submit, WINDOW_OPENS) + 1 + duration * rng.uniform(0.02, 1.1, n)
    buggy = (jobs.bug_begins <= submit) & (submit < jobs.bug_ends)
    broken = (rng.random(n) < np.where(buggy, 0.8, 0.03)) & ~service
    jobs = jobs.assign(
        alloc_set=alloc_set.astype(int),
        alloc_job=np.where(tenant, jobs.job[follows], 0),
        parent=np.where(child, jobs.job[follows], 0),
        tasks=np.where(tenant, tasks[follows], tasks),
        submit=submit,
        held=np.where(jobs.tier == _BATCH, _span(rng, 25, 1.0, n), 0),
        duration=duration,
        killed=np.where(doomed, killed.astype(np.int64), NEVER),
        failure_risk=np.select([alloc_set, crashing, broken], [0, 1, 0.85], 0.025),
        retries=np.where(crashing, min(events // 50, 350), rng.integers(0, 4, n)),
        resized=jobs.resized & ~alloc_set,
        cpu=np.where(tenant, _resource(jobs.cpu[follows] / 2), jobs.cpu),
        memory=np.where(tenant, _resource(jobs.memory[follows] / 2), jobs.memory),
    )
    # A task makes about five events.
    return jobs[(jobs.tasks.cumsum() - jobs.tasks < events / 5) | (index <= _CRASH_LOOP)]


def run_jobs(rng: np.random.Generator, jobs: pd.DataFrame, machines: pd.DataFrame) -> pd.DataFrame:
    """One row per attempt. Ends past the window's close are kept, for the caller to hide."""
    tasks = jobs.drop(columns=["user", "logical_name"]).loc[jobs.index.repeat(jobs.tasks)]
    tasks = tasks.assign(task=tasks.groupby("job").cumcount()).reset_index(drop=True)
    outside = tasks.alloc_job == 0
    tasks = tasks.assign(
        row=tasks.index,
        duration=_span(rng, tasks.duration / SECOND, 0.25, len(tasks)),
        delay=_span(rng, _TIERS.delay_s.to_numpy()[tasks.tier], 0.9, len(tasks)),
        # A task runs in the alloc with its own index, and the alloc set is the job before its own.
        alloc_row=np.where(outside, -1, tasks.index - tasks.tasks),
    )
    demands = tasks.assign(cpu=tasks.cpu * outside, memory=tasks.memory * outside)
    columns = [demands[field.name].tolist() for field in fields(Task) if field.name in demands]
    scheduler = Scheduler(
        [Machine(*row) for row in machines.itertuples(index=False)],
        list(map(Task, *columns)),
        seed=int(rng.integers(2**32)),
    )
    attempts = scheduler.run()
    attempts = attempts.join(tasks.drop(columns=["row", "submit"]), on="row")
    return attempts.assign(held=attempts.held.mask(attempts.row.duplicated(), 0))


def machine_events(machines: pd.DataFrame) -> pd.DataFrame:
    """Every machine is there at the start. One that returns has no size until an UPDATE."""
    rows = machines[["machine", "cpu", "memory"]]
    events = pd.concat(
        [
            rows.assign(event="ADD", time=0),
            rows.assign(event="REMOVE", time=machines.leaves),
            rows.assign(event="ADD", time=machines.returns - SECOND, cpu=np.nan, memory=np.nan),
            rows.assign(event="UPDATE", time=machines.returns),
        ]
    )
    return events[events.time < WINDOW_CLOSES]


def task_events(attempts: pd.DataFrame) -> pd.DataFrame:
    """The events that the window shows of these attempts."""
    started = attempts.start < attempts.end
    held = attempts.held > 0
    ready = attempts.submit + attempts.held
    resize = np.maximum(attempts.start, WINDOW_OPENS) + _RESIZED_AFTER
    resized = attempts.resized & (resize < attempts.end)
    # A resize goes to or from a smaller request than the scheduler placed, so it always fits.
    grows = attempts.job % 3 == 0
    rows = attempts[[*_JOB_COLUMNS, "task", "cpu", "memory"]]
    before, after = (
        rows.assign(
            cpu=rows.cpu.mask(resized & smaller, _resource(rows.cpu * 0.7)),
            memory=rows.memory.mask(resized & smaller, _resource(rows.memory * 0.9)),
        )
        for smaller in (grows, ~grows)
    )
    # The trace reports some ends that fall after its window, under a sentinel time.
    late = (attempts.end >= WINDOW_CLOSES) & (attempts.task % 2 == 0)
    end = attempts.end.mask(late, AFTER_WINDOW)
    # Some evicted batch tasks go straight back to the batch scheduler's queue, with no termination.
    following = attempts.groupby("row")["submit"].shift(-1)
    requeued = (
        (attempts.outcome == "EVICT") & (following == end) & attempts.priority.between(100, 115)
    )
    queued = held | requeued.groupby(attempts.row).shift(fill_value=False)
    steps = [
        (before, np.where(queued, "QUEUE", "SUBMIT"), attempts.submit, 0, True),
        (before, "ENABLE", ready, 0, ready < attempts.end),
        (before, "SCHEDULE", attempts.start, attempts.machine, started),
        (after, "UPDATE_RUNNING", resize, attempts.machine, resized),
        (after, attempts.outcome, end, attempts.machine, ~requeued),
    ]
    return pd.concat(
        request.assign(event=event, time=time, machine=machine)[
            happens & ((time < WINDOW_CLOSES) | (time == AFTER_WINDOW))
        ]
        for request, event, time, machine, happens in steps
    )


def job_events(jobs: pd.DataFrame, attempts: pd.DataFrame) -> pd.DataFrame:
    """A job ends with its last task: killed if any was, failed if a third were, else finished."""
    last = attempts.drop_duplicates("row", keep="last")
    ends = last.assign(kill=last.outcome == "KILL", bad=last.outcome != "FINISH")
    per_job = ends.groupby("job").agg({"end": "max", "kill": "any", "bad": "mean"})
    jobs = jobs.join(per_job.assign(start=attempts.groupby("job").start.min()), on="job")
    outcome = np.select([jobs.kill, jobs.bad > 1 / 3], ["KILL", "FAIL"], "FINISH")
    held, ready = jobs.held > 0, jobs.submit + jobs.held
    rows = jobs[[*_JOB_COLUMNS, "parent", "user", "logical_name"]]
    events = pd.concat(
        [
            rows.assign(event=np.where(held, "QUEUE", "SUBMIT"), time=jobs.submit),
            rows.assign(event="ENABLE", time=ready.where(held & (ready < jobs.end), NEVER)),
            rows.assign(event="SCHEDULE", time=jobs.start),
            rows.assign(event=outcome, time=jobs.end),
        ]
    )
    return events[events.time < WINDOW_CLOSES]


def task_usage(rng: np.random.Generator, attempts: pd.DataFrame) -> pd.DataFrame:
    """Usage per attempt and clock hour. The real trace reports every five minutes."""
    runs = attempts[attempts.alloc_set == 0].assign(
        start=attempts.start.clip(lower=WINDOW_OPENS), end=attempts.end.clip(upper=WINDOW_CLOSES)
    )
    runs = runs[runs.start < runs.end]
    runs = runs[[*_JOB_COLUMNS, "task", "machine", "start", "end", "cpu", "memory", "used_share"]]
    rows = runs.loc[runs.index.repeat((runs.end - 1) // HOUR - runs.start // HOUR + 1)]
    hour = (rows.start // HOUR).to_numpy() + rows.groupby(level=0).cumcount().to_numpy()
    rows = rows.assign(
        start_time=np.maximum(rows.start, hour * HOUR),
        end_time=np.minimum(rows.end, (hour + 1) * HOUR),
        cpu=_resource(rows.cpu * rows.used_share * rng.lognormal(0, 0.3, len(rows))),
        memory=_resource(rows.memory * (0.4 + rows.used_share / 2)),
    )
    return rows.assign(max_cpu=_resource(rows.cpu * 2), max_memory=_resource(rows.memory * 1.1))
