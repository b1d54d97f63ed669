"""`sim.Scheduler` and scheduler objects, on cases that can be checked on paper."""

import numpy as np
import pandas as pd
import pytest

from tests.sim.cases import pool, starts, workload
from trace_lib import InputError, TraceWarning, sim


def spans(jobs, policy, **options):
    run = sim.simulate(jobs, policy, **options)
    run.validate()
    return run.schedule[["job", "start", "end"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("place", "machine"),
    [
        ("first_fit", 0),
        ("best_fit", 1),
        ("worst_fit", 2),
        (lambda demand, free: np.flatnonzero(free[:, 3] == demand[3] * 4)[-1], 3),
        (lambda demand, free, request: request.rack, 2),
    ],
)
def test_placement_goes_by_the_resource_that_is_demanded(place, machine):
    cluster = sim.Cluster(cpu=[1, 99, 1, 1], gpu=[4, 2, 8, 8])
    jobs = workload(cluster, cpu=[0], gpu=2, rack=2)
    assert sim.simulate(jobs, sim.Scheduler(place=place)).schedule["machine"].item() == machine


def test_easy_backfills_the_shortest_first_if_told_to():
    jobs = workload(pool(4), cpu=[3, 4, 1, 1], duration=[10, 10, 8, 3])
    assert starts(sim.simulate(jobs, "easy")) == [0, 10, 0, 20]
    assert starts(sim.simulate(jobs, "easy_sjbf")) == [0, 10, 20, 0]


@pytest.mark.parametrize("backfill", ["easy", "conservative"])
def test_backfilling_on_many_machines_keeps_off_the_reserved_one(backfill):
    jobs = workload(sim.Cluster(2, cpu=4), cpu=[3, 3, 4, 1, 1], duration=[10, 20, 5, 50, 50])
    run = sim.simulate(jobs, sim.Scheduler(backfill=backfill))
    assert starts(run) == [0, 0, 10, 0, 15]
    assert run.schedule.query("job == 3")["machine"].item() == 1


def test_a_low_estimate_is_believed():
    jobs = workload(pool(4), cpu=[3, 4, 1], duration=[10, 10, 30])
    assert starts(sim.simulate(jobs, "easy")) == [0, 10, 20]
    assert starts(sim.simulate(jobs.assign(estimate=1), "easy")) == [0, 30, 0]


class Watcher:
    """Starts what fits, and notes every estimate."""

    def __init__(self, **rules):
        vars(self).update(rules)

    def reset(self):
        self.estimates = []

    def schedule(self, state):
        for request in state.queue:
            if machines := state.place(request):
                state.start(request, machines)
        self.estimates += state.running.estimate.tolist()


@pytest.mark.parametrize(
    ("correct", "requested", "estimates"),
    [
        ("requested", 900, [100, 900]),
        ("requested", None, [100, 200, 400, 800]),
        ("requested", 300, [100, 300, 600]),
        ("double", 700, [100, 200, 400, 700]),
        ("steps", 900, [100, 160, 400, 900]),
        (lambda request: request.attained + 250, None, [100, 350, 600]),
    ],
)
def test_an_outlived_estimate_is_corrected(correct, requested, estimates):
    watcher = Watcher(correct=correct)
    sim.simulate(workload(duration=[500], estimate=100, requested=requested), watcher)
    assert watcher.estimates == estimates


@pytest.mark.parametrize(
    ("predict", "estimates"),
    [
        ("last_two", [50, 50, 50, 15, 16]),
        ("duration", [10, 20, 1, 14, 1]),
        (lambda job, ended: 30 + ended.duration.sum(), [30, 40, 60, 61, 75]),
    ],
)
def test_predictions_use_only_jobs_that_have_ended(predict, estimates):
    jobs = workload(
        submit=np.arange(5) * 100,
        duration=[10, 20, 1, 14, 1],
        user=list("aabaa"),
        requested=[50, 50, 50, 50, 16],
    ).assign(estimate="requested")
    sim.simulate(jobs, watcher := Watcher(predict=predict))
    assert watcher.estimates == estimates


def test_true_durations_are_hidden_unless_the_scheduler_is_clairvoyant():
    jobs = workload(pool(1), duration=[9, 2], estimate=5)
    with pytest.raises(InputError, match="clairvoyant=True"):
        sim.simulate(jobs, sim.Scheduler(order=lambda queue: queue.duration))
    told = sim.Scheduler(order=lambda queue: queue.duration, clairvoyant=True)
    assert starts(sim.simulate(jobs, told)) == [2, 0]


def test_srtf_preempts_only_for_less_remaining_time():
    jobs = workload(pool(1), submit=[0, 2, 9], duration=[10, 3, 4], checkpoint_every=0)
    assert spans(jobs, "srtf") == [[0, 0, 2], [1, 2, 5], [0, 5, 13], [2, 13, 17]]


def test_least_attained_service_takes_turns_by_its_quantum():
    jobs = workload(pool(1), submit=[0, 4], duration=[6, 8], checkpoint_every=0)
    assert spans(jobs, "las") == [[0, 0, 4], [1, 4, 12], [0, 12, 14]]
    sliced = sim.Scheduler(order="attained", preempt="order", quantum=5)
    assert spans(jobs, sliced) == [[0, 0, 4], [1, 4, 10], [0, 10, 12], [1, 12, 14]]


def test_no_victim_goes_in_vain():
    jobs = workload(pool(5), submit=[0, 0, 1], cpu=[1, 4, 4], duration=[99, 50, 1])
    assert sim.simulate(jobs, "srtf").schedule.query("outcome == 'EVICT'")["job"].tolist() == [1]


@pytest.mark.parametrize(
    "preempt",
    [
        lambda running: running[running.user == "spot"],
        lambda running: running.user == "spot",
        lambda running, waiting: np.flatnonzero(running.user != waiting.user)[
            : int(waiting.user == "a")
        ],
    ],
)
def test_a_function_names_the_victims(preempt):
    jobs = workload(pool(2), submit=[0, 0, 3], user=["spot", "a", "a"])
    assert spans(jobs, sim.Scheduler(preempt=preempt)) == [
        *([0, 0, 3], [1, 0, 10], [2, 3, 13], [0, 10, 20])
    ]


def test_a_key_can_change_while_a_job_waits():
    jobs = workload(pool(1), submit=[0, 1, 9], duration=[10, 4, 2])
    assert starts(sim.simulate(jobs, "sjf")) == [0, 12, 10]
    by_slowdown = sim.Scheduler(order=lambda queue: -queue.waited / queue.estimate)
    assert starts(sim.simulate(jobs, by_slowdown)) == [0, 10, 14]


@pytest.mark.parametrize(
    "order",
    [
        lambda queue: queue.cpu / queue.cpu.max() + queue.estimate / 10,
        lambda queue: [request.cpu / max(queue.cpu) + request.estimate / 10 for request in queue],
    ],
)
def test_a_key_that_depends_on_the_queue_is_not_computed_in_advance(order):
    jobs = workload(pool(99), submit=[0, 1, 1], cpu=[99, 2, 1], duration=[2, 1, 5], memory=1)
    assert starts(sim.simulate(jobs, sim.Scheduler(order=order))) == [0, 7, 2]


def test_a_function_orders_what_is_backfilled():
    jobs = workload(pool(4), cpu=[3, 4, 1, 1], duration=[10, 10, 8, 3])
    shortest = sim.Scheduler(backfill="easy", backfill_order=lambda queue: queue.remaining)
    assert starts(sim.simulate(jobs, shortest)) == [0, 10, 20, 0]


@pytest.mark.parametrize("policy", ["las", "srtf"])
def test_preemption_by_the_order_suspends_unless_there_are_checkpoints(policy):
    jobs = workload(pool(1), submit=[0, 90], duration=[100, 5])
    assert spans(jobs, policy) == [[0, 0, 90], [1, 90, 95], [0, 95, 105]]
    assert spans(jobs.assign(checkpoint_every=40), policy)[-1] == [0, 95, 115]
    outage = pd.DataFrame({"machine": [0], "down": [50], "up": [50]})
    assert spans(jobs.window(0, 1), policy, outages=outage) == [[0, 0, 50], [0, 50, 150]]


class EveryMinute:
    def __init__(self):
        self.calls = []

    def schedule(self, state):
        self.calls.append((state.now, len(state.arrived), len(state.ended)))
        assert len(self.calls) < 9, "this object remembers another run"
        if state.now % 60:
            state.wake_at(state.now - state.now % 60 + 60)
        else:
            for request in state.queue:
                state.start(request, 0)


def test_an_object_is_woken_starts_many_at_once_and_is_fresh_in_each_run():
    jobs, policy = workload(submit=[1, 2, 70]), EveryMinute()
    for _ in range(3):
        assert starts(sim.simulate(jobs, policy)) == [60, 60, 120]


def test_compare_gives_each_run_a_fresh_function():
    calls = []

    def only_two(demand, free):
        calls.append(demand)
        return 0 if len(calls) <= 2 else None

    rules = sim.Scheduler(place=only_two)
    runs = sim.compare(workload(cpu=[1, 1]), {"a": rules, "b": rules})
    assert runs["makespan"].tolist() == [10, 10]


class Acts:
    def __init__(self, schedule):
        self.schedule = schedule


def test_preemptions_that_never_keep_any_work_are_refused():
    jobs = workload(pool(1), cpu=[1, 1], restart_cost=2)
    with pytest.raises(InputError, match="preempted 100,000 times in a row"):
        sim.simulate(jobs, sim.Scheduler(order="attained", preempt="order", quantum=1))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Acts(lambda state: None), "job 0 was never placed by policy Acts, which stalls"),
        (Acts(lambda state: state.wake_at(state.now + 1)), "left the cluster idle"),
        (lambda view: (0, 0), "A function or a class is no policy"),
        (Acts(lambda state: state.wake_at(state.now)), "a later time"),
        (Acts(lambda state: state.start(state.queue[0], 1)), "does not fit machine 1"),
        (Acts(lambda state: state.start(state.queue[0], [0, 0])), "for each of its instances"),
        (Acts(lambda state: state.preempt(state.queue[0])), "not in state.running"),
        (EveryMinute, "a class is no policy"),
        (sim.Scheduler(place=lambda demand, free: None), "stalls"),
        (sim.Scheduler(place=lambda demand, free: 1), "does not fit machine 1"),
        (sim.Scheduler(place=lambda demand, free: 0.5), "`place` gave .* not 0.5"),
        (sim.Scheduler(order=lambda queue: [np.nan]), "a number for each request"),
        (sim.Scheduler(order=lambda queue: queue.cpus), "'cpus', which is no column"),
        (sim.Scheduler(order="estimate", predict=lambda job, ended: -1), "gave is -1"),
        ("easy_predicted", "needs a column `user`"),
    ],
)
def test_a_faulty_scheduler_is_told_what_it_did(policy, message, monkeypatch):
    sim.simulate(workload(cpu=[1]))  # compiled code must not see the lower limit
    monkeypatch.setattr("trace_lib.sim.engine.model.MOST_FRUITLESS_STEPS", 50)
    with pytest.raises(InputError, match=message):
        sim.simulate(workload(sim.Cluster(cpu=[2, 1]), cpu=[2]), policy)


def test_rules_are_checked_when_they_are_given():
    with pytest.raises(InputError, match="Did you mean 'best_fit'"):
        sim.Scheduler(place="bestfit")
    with pytest.raises(InputError, match="cannot preempt"):
        sim.Scheduler(backfill="conservative", preempt="priority")
    for rules in ({"backfill_order": "estimate"}, {"predict": "last_two"}):
        with pytest.warns(TraceWarning, match="has no effect"):
            sim.Scheduler(**rules)


@pytest.mark.parametrize("estimate", [10, 1])
def test_conservative_stops_when_the_queue_keeps_growing(estimate, monkeypatch):
    monkeypatch.setattr("trace_lib.sim.engine.driver.FREE_STEPS", 0)
    with pytest.raises(InputError, match=r"instances wait.*Use easy"):
        sim.simulate(workload(pool(1), estimate=[estimate] * 1000), "conservative")


def test_the_direction_of_a_paired_comparison_can_be_given():
    runs = pd.DataFrame({"workload": 0, "seed": 0, "policy": ["a", "b"], "origin": "simulated"})
    runs = runs.assign(goodput=[1, 2], fairness=[1, 2])
    assert sim.paired_differences(runs, "goodput")["better"].tolist() == [0, 1]
    assert sim.paired_differences(runs, "fairness")["worse"].tolist() == [0, 1]
    told = sim.paired_differences(runs, "fairness", higher_is_better=True)
    assert told["better"].tolist() == [0, 1]
