"""What the sample's trace shows of its machines, jobs and attempts, in the 2019 format's terms."""

import numpy as np
import pandas as pd

from trace_lib.formats.borg.trace2019 import CODE_OF_EVENT
from trace_lib.formats.schema import AFTER_WINDOW, HOUR, SECOND, WINDOW_OPENS
from trace_lib.sample.scheduler import NEVER, WINDOW_CLOSES
from trace_lib.sample.synthetic import resource

_ADD, _REMOVE, _UPDATE = 1, 2, 3
_JOB_COLUMNS = ("job", "priority", "scheduling_class", "alloc_set", "alloc_job")
_RESIZED_AFTER = 900 * SECOND


def machine_events(machines: pd.DataFrame) -> pd.DataFrame:
    """Every machine is there at the start. One that returns has no size until an UPDATE."""
    rows = machines[["machine", "cpu", "memory"]]
    events = pd.concat(
        [
            rows.assign(type=_ADD, time=0),
            rows.assign(type=_REMOVE, time=machines.leaves),
            rows.assign(type=_ADD, time=machines.returns - SECOND, cpu=np.nan, memory=np.nan),
            rows.assign(type=_UPDATE, time=machines.returns),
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
            cpu=rows.cpu.mask(resized & smaller, resource(rows.cpu * 0.7)),
            memory=rows.memory.mask(resized & smaller, resource(rows.memory * 0.9)),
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
        (
            before,
            np.where(queued, CODE_OF_EVENT["QUEUE"], CODE_OF_EVENT["SUBMIT"]),
            attempts.submit,
            0,
            True,
        ),
        (before, CODE_OF_EVENT["ENABLE"], ready, 0, ready < attempts.end),
        (before, CODE_OF_EVENT["SCHEDULE"], attempts.start, attempts.machine, started),
        (after, CODE_OF_EVENT["UPDATE_RUNNING"], resize, attempts.machine, resized),
        (after, attempts.outcome.map(CODE_OF_EVENT), end, attempts.machine, ~requeued),
    ]
    return pd.concat(
        request.assign(type=code, time=time, machine=machine)[
            happens & ((time < WINDOW_CLOSES) | (time == AFTER_WINDOW))
        ]
        for request, code, time, machine, happens in steps
    )


def job_events(jobs: pd.DataFrame, attempts: pd.DataFrame) -> pd.DataFrame:
    """A job ends with its last task: killed if any was, failed if a third were, else finished."""
    last = attempts.drop_duplicates("row", keep="last")
    ends = last.assign(kill=last.outcome == "KILL", bad=last.outcome != "FINISH")
    per_job = ends.groupby("job").agg({"end": "max", "kill": "any", "bad": "mean"})
    jobs = jobs.join(per_job.assign(start=attempts.groupby("job").start.min()), on="job")
    outcome = np.select(
        [jobs.kill, jobs.bad > 1 / 3],
        [CODE_OF_EVENT["KILL"], CODE_OF_EVENT["FAIL"]],
        CODE_OF_EVENT["FINISH"],
    )
    held, ready = jobs.held > 0, jobs.submit + jobs.held
    rows = jobs[[*_JOB_COLUMNS, "parent", "user", "logical_name"]]
    events = pd.concat(
        [
            rows.assign(
                type=np.where(held, CODE_OF_EVENT["QUEUE"], CODE_OF_EVENT["SUBMIT"]),
                time=jobs.submit,
            ),
            rows.assign(
                type=CODE_OF_EVENT["ENABLE"], time=ready.where(held & (ready < jobs.end), NEVER)
            ),
            rows.assign(type=CODE_OF_EVENT["SCHEDULE"], time=jobs.start),
            rows.assign(type=outcome, time=jobs.end),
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
        cpu=resource(rows.cpu * rows.used_share * rng.lognormal(0, 0.3, len(rows))),
        memory=resource(rows.memory * (0.4 + rows.used_share / 2)),
    )
    return rows.assign(max_cpu=resource(rows.cpu * 2), max_memory=resource(rows.memory * 1.1))
