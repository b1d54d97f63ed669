"""Each rule of Slurm's configuration, on a node of four CPUs."""

import pytest

import trace_lib as tl
from tests.logs.exports import HEADER, row
from trace_lib import borg, sim

ASSOCIATIONS = "Cluster|Account|User|Share|GrpTRES|MaxJobs|Par Name"
QOS = "Name|Priority|Flags|MaxTRESPU|GrpJobs"


def site(folder, jobs, config="", partitions="", qos=(), associations=()):
    """A job is (submit, start, end, CPUs), and perhaps a dict with its owner."""
    lines = [f"{HEADER}|Account|QOS"]
    for number, (submit, start, end, cpu, *more) in enumerate(jobs, 1):
        owner = {"account": "lab", "qos": "normal"} | dict(*more)
        record = row(number, "COMPLETED", submit, start, end, tres=f"cpu={cpu}", **owner)
        lines.append(f"{record}|{owner['account']}|{owner['qos']}")
    texts = {
        "jobs": "\n".join(lines),
        "nodes": "NODELIST|PARTITION|CPUS\nn1|main|4\nn1|fast|4",
        "config": "PriorityType = priority/multifactor\nPriorityCalcPeriod = 00:00:10\n" + config,
        "partitions": partitions,
        "qos": "\n".join([QOS, *qos]) * bool(qos),
        "assoc": "\n".join([ASSOCIATIONS, *(f"c|{x}" for x in associations)]) * bool(associations),
    }
    (export := folder / "export").mkdir()
    for name in filter(texts.get, texts):
        (export / f"{name}.txt").write_text(texts[name] + "\n")
    return tl.ingest(export, folder / "store")


def starts(store, **options):
    replay = sim.replay(store, **options)
    replay.validate()
    return replay.simulated["start"].tolist()


# A job fills the node, and two wait that cannot run together.
RIVALS = [(0, 0, 100, 4), (1, 100, 110, 3), (2, 110, 120, 4, {"partition": "fast", "qos": "high"})]
FIRST, SECOND = [0, 100, 110], [0, 110, 100]


@pytest.mark.parametrize(
    ("config", "fast", "expected"),
    [
        ("", "", FIRST),
        ("", "PriorityTier=2", SECOND),
        ("PriorityWeightPartition = 9", "PriorityJobFactor=2", SECOND),
        ("PriorityWeightQOS = 9", "", SECOND),
        ("PriorityWeightJobSize = 9", "", SECOND),
        ("PriorityWeightJobSize = 9\nPriorityFavorSmall = Yes", "", FIRST),
        ("PriorityWeightTRES = CPU=9,Mem=1", "", SECOND),
        ("PriorityWeightQOS = 1\nPriorityWeightAge = 999\nPriorityMaxAge = 00:05:00", "", FIRST),
        ("PriorityWeightQOS = 1\nPriorityWeightAge = 999\nPriorityMaxAge = 00:01:00", "", SECOND),
    ],
)
def test_the_order(tmp_path, config, fast, expected):
    partitions = f"PartitionName=main PriorityTier=1\nPartitionName=fast PriorityTier=1 {fast}"
    store = site(tmp_path, RIVALS, config, partitions, qos=["normal|1", "high|5"])
    assert starts(store) == expected
    if "PriorityWeightQOS = 9" in config:
        assert starts(store, weights={"qos": 0}) == FIRST


def test_fair_share_starts_from_the_usage_before_the_window(tmp_path):
    """Ann's account has the same parent as Bob's, and Cy's does not."""
    ann, bob, cy = ({"user": x, "account": x.upper()} for x in ("ann", "bob", "cy"))
    jobs = [(0, 0, 3000, 4, ann), (3600, 3600, 3610, 4, bob), (3600, 3610, 3620, 4, cy)]
    tree = ["top||1|||root", "ANN||1|||top", "BOB||1|||top", "CY||1|||root"]
    tree += [f"{user.upper()}|{user}|1" for user in ("ann", "bob", "cy")]
    store = site(tmp_path, jobs, "PriorityWeightFairShare = 9", associations=tree)
    assert starts(store, start_h=1, partial=True) == [10, 0]


THREE = [(0, 10 * job, 10 * job + 10, 1) for job in range(3)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"qos": ["normal|0||cpu=2"]}, [0, 0, 10]),
        ({"qos": ["normal|0|||1"]}, [0, 10, 20]),
        ({"qos": ["normal|0||cpu=2"], "config": "AccountingStorageEnforce = none"}, [0, 0, 0]),
        ({"associations": ["lab|ann|1||2"]}, [0, 0, 10]),
        ({"associations": ["top||1|cpu=1", "lab||1|cpu=2||top"]}, [0, 10, 20]),
        (
            {
                "qos": ["normal|0||cpu=1", "own|0||cpu=2"],
                "partitions": "PartitionName=main QoS=own",
            },
            [0, 0, 10],
        ),
        (
            {
                "qos": ["normal|0|OverPartQOS|cpu=1", "own|0||cpu=2"],
                "partitions": "PartitionName=main QoS=own",
            },
            [0, 10, 20],
        ),
    ],
)
def test_limits(tmp_path, rules, expected):
    assert starts(site(tmp_path, THREE, **rules)) == expected


def test_a_limit_is_the_cause_and_can_be_changed(tmp_path):
    store = site(tmp_path, THREE, qos=["normal|0||cpu=1"], associations=["lab|ann|1"])
    assert borg.wait_causes(store).set_index("cause")["seconds"]["limit"] == 30
    assert starts(store, limits={"normal": {"MaxTRESPU": None}}) == [0, 0, 0]
    assert starts(store, limits={"normal": {"MaxTRESPU": None}, "ann": {"MaxJobs": 2}}) == [
        0,
        0,
        10,
    ]
    assert starts(store, machine_share=2) == starts(store, policy="sjf") == [0, 10, 20]
    for limits, message in [
        ({"norm": {}}, "Did you mean"),
        ({"normal": {"MaxTRESPU": 9}}, "cpu=96"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            sim.replay(store, limits=limits)


def test_a_job_that_would_fit_waits_behind_one_without_room(tmp_path):
    store = site(tmp_path, [(0, 0, 100, 3), (10, 100, 200, 4), (20, 200, 500, 1)])
    causes = borg.wait_causes(store, by="job").query("seconds > 0")
    assert causes[["job", "cause", "seconds"]].to_numpy().tolist() == [
        *(["2", "no_room", 90], ["3", "no_room", 100], ["3", "behind", 80])
    ]


def test_what_is_not_modelled_is_named(tmp_path):
    store = site(
        tmp_path, THREE, "PreemptMode = REQUEUE", "PartitionName=main OverSubscribe=FORCE:4"
    )
    with pytest.warns(tl.TraceWarning, match="does not model PreemptMode=REQUEUE, OverSubscribe"):
        assert len(sim.replay(store).not_modelled) == 2


def test_a_change_that_would_not_hold_is_refused(tmp_path):
    store = site(tmp_path, THREE, qos=["normal|0||cpu=1"])

    def limit(text):
        return {"limits": {"normal": {"MaxTRESPU": text}}}

    assert starts(store, **limit("mem=9g, CPU=2")) == [0, 0, 10]
    assert starts(store, policy="conservative", **limit(None)) == [0, 0, 0]
    for change, message in [
        *((limit(x), "Give amounts of cpu") for x in ("cpus=2", "gpu=1", "cpu=-1", "cpu=2,mem=")),
        (limit("cpu=0"), "Job 1 needs 1 cpu and could never start, as MaxTRESPU of QOS normal"),
        ({"weights": {"qos": float("nan")}}, "Give 0 or more"),
        ({"policy": "conservative"}, "cannot keep this site's limits"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            sim.replay(store, **change)


def test_a_cap_on_backfilling_is_named_as_not_modelled(tmp_path):
    store = site(tmp_path, THREE, "SchedulerParameters = bf_interval=1,bf_max_job_user=2")
    with pytest.warns(tl.TraceWarning, match="bf_max_job_user"):
        sim.replay(store)
