"""Runs whose schedules must never change. `fixtures/schedules.json` has their digests at 210594e.

It uses the public interface alone, so that any release can print them: python -m tests.sim.pinned
"""

import json
import warnings
import zlib
from pathlib import Path

import numpy as np

from tests.sim.cases import random_outages, random_workload, troubled_workload
from trace_lib import sim

FIXTURES = Path(__file__).parents[1] / "fixtures"
_COLUMNS = ["job", "task", "instance", "attempt", "machine", "start", "end"]


def last_if_roomy(demand, free):
    """Declines a wide task unless there is room to spare."""
    fitting = np.flatnonzero((free >= demand).all(axis=1) & free.any(axis=1))
    return fitting[-1] if len(fitting) and (demand[0] < 8 or free[:, 0].max() >= 13) else None


class NewestFirst:
    def schedule(self, state):
        for request in sorted(state.queue, key=lambda x: (-x.submit, x.remaining)):
            if machines := state.place(request, "worst_fit"):
                state.start(request, machines)


POLICIES = {
    **{name: rules for name, rules in sim.SCHEDULERS.items() if name != "random"},
    "worst_fit": sim.Scheduler(place="worst_fit", order="remaining"),
    "shuffled": sim.Scheduler(place="best_fit", order="random", backfill="none"),
    "packed_drf": sim.Scheduler(order="dominant_share", place="best_fit"),
    "easy_steps": sim.Scheduler(backfill="easy", place="best_fit", correct="steps"),
    "sliced": sim.Scheduler(order="attained", preempt="order", quantum=7),
    "own_keys": sim.Scheduler(order=lambda queue: (queue.submit % 3, -queue.estimate)),
    "own_aging": sim.Scheduler(order=lambda queue: -queue.waited / (1 + queue.estimate)),
    "own_place": sim.Scheduler(place=last_if_roomy),
    "own_victims": sim.Scheduler(preempt=lambda running, x: running.priority < x.priority),
    "object": NewestFirst(),
    "evolution": FIXTURES / "policy-v1.json",
    "deepjs": FIXTURES / "policy-v1.deepjs.json",
}


def run(name, seed):
    """Even seeds have plain work, and odd ones gangs, failures, checkpoints and low estimates."""
    policy, random = POLICIES[name], np.random.default_rng([seed, 1])
    learned, rules = isinstance(policy, Path), isinstance(policy, sim.Scheduler)
    if seed % 2 and not learned:
        jobs = troubled_workload(seed)
    else:
        jobs = random_workload(seed, one_pool=seed % 4 == 0, most=30).assign(user=0)
    if rules and policy.preempt == "order":  # without checkpoints, its victims once lost their work
        jobs = jobs.assign(checkpoint_every=0, restart_cost=None)
    options = {
        "preempt": name not in ("conservative", "object"),
        "outages": random_outages(seed, jobs.cluster),
        "decision_s": random.choice([0.25, 2.0]) * rules,
        "horizon": jobs.tasks["submit"].min() + random.integers(1, 60),
        "kill_at_requested": not learned,
    }
    options = {option: value for option, value in options.items() if random.random() < 0.4}
    if learned and not options:
        options["compat"] = True
    with warnings.catch_warnings(action="ignore"):
        return sim.simulate(jobs, policy, seed=seed, **options)


def digest(name, seed):
    schedule = run(name, seed).schedule
    rows = schedule[_COLUMNS].to_numpy(float).round(6).tolist(), schedule["outcome"].tolist()
    return zlib.crc32(repr(rows).encode())


if __name__ == "__main__":
    lines = (f"{json.dumps(x)}: {[digest(x, seed) for seed in range(8)]}" for x in POLICIES)
    print("{\n" + ",\n".join(lines) + "\n}")
