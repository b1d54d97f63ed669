"""The compiled engine must give the plain engine's schedule wherever it is chosen."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim.cases import POOL_POLICIES, random_outages, random_workload, workload
from trace_lib import sim
from trace_lib.sim.acceleration import accelerated
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.simulation import simulate_quietly

seeds = st.integers(0, 2**32)


def is_compiled(run):
    return "follows" in run._attempts.dtype.names


def assert_engines_agree(jobs, policy, **options):
    fast, plain = (simulate_quietly(jobs, policy, accelerate=on, **options) for on in (True, False))
    assert not is_compiled(plain)
    assert fast.schedule.equals(plain.schedule)
    assert fast.pending.equals(plain.pending)
    assert fast._measures() == pytest.approx(plain._measures(), nan_ok=True)
    return fast


def random_options(seed, jobs):
    random = np.random.default_rng(seed)
    options = {
        "preempt": True,
        "outages": random_outages(seed, jobs.cluster),
        "decision_s": random.choice([0.25, 2.0]),
        "horizon": jobs.tasks["submit"].min() + random.integers(1, 60),
    }
    return {name: value for name, value in options.items() if random.random() < 0.5}


def last_if_roomy(demand, free):
    """Declines a wide task unless there is room to spare."""
    fitting = np.flatnonzero((free >= demand).all(axis=1) & free.any(axis=1))
    return fitting[-1] if len(fitting) and (demand[0] < 8 or free[:, 0].max() >= 13) else None


def last_pair(view):
    return divmod(view.fits.size - 1 - np.argmax(view.fits.ravel()[::-1]), len(view.free))


ON_MANY = [
    *(name for name in sim.POLICIES if name not in ("random", *POOL_POLICIES)),
    sim.Scheduler(place="worst_fit", order="remaining"),
    sim.Scheduler(place="best_fit", order="random", backfill="none"),
    sim.Scheduler(order="dominant_share", place="best_fit"),
    sim.Scheduler(order=lambda queue: (-queue.cpu, queue.estimate * queue.memory)),
    sim.Scheduler(place=last_if_roomy),
    sim.Scheduler(place=last_if_roomy, backfill="none"),
    last_pair,
]


@pytest.mark.parametrize("policy", ON_MANY, ids=lambda p: getattr(p, "__name__", str(p)))
@given(seed=seeds)
@settings(max_examples=8)
def test_on_many_machines(policy, seed):
    jobs = random_workload(seed, most=30)
    assert is_compiled(assert_engines_agree(jobs, policy, **random_options(seed, jobs)))


@pytest.mark.parametrize("backfill", POOL_POLICIES)
@given(seed=seeds, order=st.sampled_from(["submit", "estimate"]))
@settings(max_examples=12)
def test_backfilling(backfill, seed, order):
    jobs = random_workload(seed, one_pool=True, most=20)
    assert is_compiled(assert_engines_agree(jobs, sim.Scheduler(backfill=backfill, order=order)))


@given(
    seed=seeds,
    order=st.sampled_from(["submit", "estimate", "attained", "longest", "critical_path"]),
    backfill=st.sampled_from(["greedy", "none", "easy"]),
)
@settings(max_examples=20)
def test_with_low_estimates(seed, order, backfill):
    jobs = random_workload(seed, one_pool=seed % 2, most=20)
    jobs = jobs.assign(estimate=lambda tasks: tasks["estimate"] // 3)
    policy = sim.Scheduler(order=order, backfill=backfill)
    assert_engines_agree(jobs, policy, **random_options(seed, jobs))


def test_with_pinned_tasks_and_a_machine_that_comes_late():
    jobs = workload(
        sim.Cluster(2, cpu=2), machine=[0, 0, None], duration=[9, 3, 5], priority=[0, 0, 1]
    )
    outages = pd.DataFrame({"machine": [1], "down": [-np.inf], "up": [2]})
    run = assert_engines_agree(jobs, "sjf", preempt=True, outages=outages, decision_s=1)
    assert run.schedule[["job", "machine", "start", "end"]].to_numpy().tolist() == [
        *([1, 0, 0, 3], [0, 0, 0, 1], [2, 0, 1, 6], [0, 0, 3, 12])
    ]


@pytest.mark.parametrize(
    "order",
    [
        lambda queue: queue.waited,
        lambda queue: queue.cpu / queue.cpu.max() + queue.memory,
        lambda queue: -np.arange(len(queue)),
        lambda queue: [request.cpu for request in queue],
    ],
)
def test_a_key_that_depends_on_more_than_its_row_is_not_computed_in_advance(order):
    assert accelerated(Scenario(random_workload(1)), sim.Scheduler(order=order)) is None
