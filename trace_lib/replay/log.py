"""A job log's site: its jobs, nodes and rules, and how they become a simulation."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.formats.logs.spellings import node_names
from trace_lib.formats.schema import SECOND, Profile
from trace_lib.history.periods import Span
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.replay import DISPLACED, Model, Prepared
from trace_lib.replay.attempts import read_attempts
from trace_lib.replay.machines import drawn_evenly
from trace_lib.replay.slurm import OWNER, Configuration
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.scheduler import Limit, Scheduler, policy_name
from trace_lib.sim.simulation import resolve_policy
from trace_lib.store.database import identifier

RESOURCES = ["cpu", "memory", "gpu"]
_ALWAYS_READ = ("job", "tier", "priority")
_POOL = 1  # the name of the one node of a log that names none
_UNMODELLED_CONSTRAINT = r"[\[(*]"
_TIMES = ["begin", "submit", "start", "end"]


class DisagreementError(InputError, MissingDataError):
    """The log and its configuration disagree. The one of the log's own time is missing."""


class Log:
    """`jobs` has every attempt of the cell, selected or not, in seconds from its first event.

    `used` has the nodes on which each ran.
    """

    evicts = False  # a log does not say why a job was requeued, so that recurs as recorded

    def __init__(self, scope: Scope, columns: Mapping[str, str] = {}) -> None:
        cell = scope.stored[0]
        profile, self.name, self.zero = cell.record.profile, cell.name, cell.window[0]
        self._scope = scope
        self.configuration = config = Configuration(profile.configuration)
        names = dict.fromkeys([*OWNER, *LIKE_TIERS, "constraints", "node_list"])
        stated = [name for name in names if name in (*profile.attributes, "user", "node_list")]
        own = f"""
            coalesce(cpu, 0) AS cpu, coalesce(memory, 0) AS memory, coalesce(gpu, 0) AS gpu, nodes,
            start_time IS NULL OR wait_s IS NOT NULL AS wait_known, time_limit_s AS requested,
            (begin_time - {self.zero}) / {SECOND} AS begin, on_hold, 0 AS machine,
            chosen IS NOT NULL AS selected"""
        further = [x for name, x in columns.items() if name not in (*stated, *_ALWAYS_READ)]
        listed, key = ", ".join([own, *map(identifier, stated), *further]), "job, task, attempt"
        selection = f"LEFT JOIN (SELECT {key}, 1 AS chosen FROM attempts) USING ({key})"
        jobs = read_attempts(scope, cell.window, listed, selection, "all_")
        for name in names:
            jobs[name] = jobs[name] if name in jobs else pd.Series(dtype=object, index=jobs.index)
        self.nodes, self.used = _nodes_of(profile, jobs)
        if not config.counts_memory:
            self.nodes["memory"] = np.inf
        largest = self.nodes[RESOURCES].max().replace(0, np.nan)
        fewest = np.ceil((jobs[RESOURCES] / largest).max(axis=1) - 1e-9)
        jobs["nodes"] = jobs["nodes"].astype(float).fillna(fewest).fillna(1).clip(lower=1)
        self.jobs = jobs.assign(billing=config.billing(jobs), row=jobs.index, jobs=1.0)
        self.with_gpus = bool(jobs["gpu"].any())
        self.not_modelled = config.not_modelled()
        if jobs["constraints"].str.contains(_UNMODELLED_CONSTRAINT, na=False).any():
            self.not_modelled.append("Constraints with counts or brackets")

    def attempts(self, span: Span, ids: pd.Series | None) -> pd.DataFrame:
        """Those of these jobs, or of all selected, that overlap the span, from its start."""
        jobs = self.jobs.assign(**self.jobs[_TIMES] - (span[0] - self.zero) / SECOND)
        began, ended = jobs["submit"] <= (span[1] - span[0]) / SECOND, jobs["end"] <= 0
        jobs = jobs[jobs["selected"] & began & (~ended | (jobs["begin"] >= 0))]
        jobs = jobs if ids is None else jobs[jobs["job"].isin(ids)]
        return jobs.assign(at_odds=self.at_odds(jobs))

    def cluster(self, nodes: pd.DataFrame | None = None) -> Cluster:
        """Of these nodes or of the log's own. A node's partitions are among its features."""
        if self.nodes.empty:
            raise MissingDataError(
                f"The size of cluster {self.name} is unknown. Ingest its log with --capacity, such "
                "as cpu=512 or a listing from sinfo, or give a cluster."
            )
        nodes = self.nodes if nodes is None else nodes
        features = [
            [*(own or ()), *(f"partition {name}" for name in partitions)]
            for own, partitions in zip(nodes["features"], nodes["partitions"], strict=True)
        ]
        sizes = nodes[RESOURCES if self.with_gpus else RESOURCES[:2]]
        return Cluster(names=nodes.index, features=features, **sizes)

    def needs(self, jobs: pd.DataFrame, cluster: Cluster, is_own: bool = True) -> pd.DataFrame:
        """Each job's `instances`, the amounts of each, and the `constraint` on their machines."""
        count = jobs["nodes"] if len(cluster) > 1 else pd.Series(1, jobs.index)
        needs = jobs[RESOURCES].div(count, axis=0)
        needs = needs.assign(instances=count.astype(int), constraint="")
        needs["gpu"] = needs["gpu"].where(needs["gpu"] < 1, np.ceil(needs["gpu"] - 1e-9))
        if not is_own:
            return needs
        # A job on unlike nodes took less than its mean share of the smaller ones.
        used = self.used[self.used.index.isin(jobs.index[count > 1])]
        sizes = self.nodes[RESOURCES].reindex(used).set_axis(used.index).groupby(level=0)
        smallest = sizes.min().where(sizes.sum() >= jobs[RESOURCES].reindex(sizes.min().index))
        needs[RESOURCES] = np.fmin(needs[RESOURCES], smallest.reindex(jobs.index))
        asked = jobs["constraints"].astype(object).fillna("").str.replace(",", "&")
        known = ~asked.str.contains(_UNMODELLED_CONSTRAINT) & self.nodes["features"].map(bool).any()
        partition = ("partition " + jobs["partition"].astype(object)).fillna("")
        return needs.assign(constraint=partition + ("&" + asked).where(known & (asked != ""), ""))

    def at_odds(self, attempts: pd.DataFrame) -> np.ndarray:
        """Which of these ran as the nodes and the configuration do not allow, if that may pass."""
        at_odds = np.zeros(len(attempts), bool)
        for rows, why in self._disagreements(attempts):
            if not self._scope.partial:
                raise DisagreementError(
                    f"Job {self.jobs['job'][rows[0]]} of {self.name} {why}. Such attempts: "
                    f"{rows.nunique():,}. Ingest the nodes and configuration of that time, or "
                    "choose later jobs. --partial (partial=True) leaves these out."
                )
            at_odds |= attempts.index.isin(rows)
            self._scope.add_caveat("partial", "without jobs that the configuration rules out")
        return at_odds

    def _disagreements(self, attempts: pd.DataFrame) -> Iterator[tuple[pd.Index, str]]:
        ran, config = attempts.dropna(subset="start"), self.configuration
        if self.nodes.empty:
            return
        for column, known in (("partition", config.partitions), ("qos", config.qos)):
            rows = ran.index[ran[column].notna() & ~ran[column].isin(list(known)) & bool(known)]
            if len(rows):
                yield rows, f"ran in {column} {ran[column][rows[0]]}, which the configuration lacks"
        used = self.used[self.used.index.isin(ran.index)]
        partition, offered = ran["partition"][used.index], self.nodes["partitions"].explode()
        pairs = pd.MultiIndex.from_arrays([used, partition.astype(object)])
        foreign = ~pairs.isin(list(offered.items())) & partition.notna()
        if (stray := ~used.isin(self.nodes.index) | foreign).any():
            yield used.index[stray], f"ran on {used[stray].iloc[0]}, which its partition lacks"
        needs = self.needs(ran, cluster := self.cluster())
        if len(rows := ran.index[_seats(cluster, needs) < needs["instances"]]):
            first = needs.loc[rows[0]]
            shares = ", ".join(f"{name} {first[name]:g}" for name in RESOURCES if first[name])
            where = first["constraint"].replace("&", " with ") or "the cluster"
            yield rows, f"needs {shares} on each of {first['instances']} nodes, which {where} lacks"
        # Slurm counts a node once, however many of a group's jobs share it.
        for of, group, most in config.limits(ran):
            peak = _peaks(ran, ran[[of]], group)[of].reindex(group).to_numpy()
            held = ran[of] if of == "nodes" else pd.Series(peak, ran.index)
            if len(rows := ran.index[held > most * (1 + 1e-6)]):
                allowed = f"{group[rows[0]]} is {most[rows[0]]:g} {of}"
                yield rows, f"ran although {allowed}, and {held[rows[0]]:g} were held at once"

    def prepare(self, work: pd.DataFrame, model: Model, span: Span, share: float) -> Prepared:
        config = self.configuration.changed(model.weights or {}, model.limits or {})
        (opens, closes), factor = ((x - self.zero) / SECOND for x in span), model.overcommit or 1.0
        jobs, work = self.jobs.loc[work["row"]], work.set_axis(work["row"].rename(None))
        nodes = self.nodes
        if model.cluster is None and len(nodes):
            nodes = _resized(_resized(nodes, share, model.seed), model.machine_share, model.seed)
            # Slurm's choice among the nodes is not modelled, so other seeds try other orders.
            nodes = nodes.sample(frac=1, random_state=model.seed) if model.seed else nodes
        cluster = model.cluster or self.cluster(nodes)
        needs = wanted = self.needs(jobs, cluster, model.cluster is None)
        if model.cluster is None:  # what is too wide for a smaller cluster would wait for ever
            largest = nodes[RESOURCES].max() * factor
            needs = needs.assign(**needs[RESOURCES].clip(upper=largest, axis=1))
            needs["instances"] = np.minimum(needs["instances"], _seats(cluster, needs).clip(1))

        # A job that still runs is taken to use its time limit, and at least the time that it had.
        left = jobs["requested"] + (jobs["start"] - opens).clip(upper=0).fillna(0)
        so_far = closes + 1 - jobs["start"].fillna(jobs["submit"]).clip(lower=opens)
        duration = work["duration"].mask(jobs["end"].isna(), np.fmax(left, so_far.clip(lower=1)))
        # Slurm gives nearly every job its own priority, which would overrule any policy's order.
        lowest = jobs.groupby("tier", observed=True)["priority"].transform("min").fillna(-1)
        earlier = self.jobs.assign(**self.jobs[_TIMES] - opens).query("start < 0")
        order, columns = config.order(jobs, nodes, earlier.assign(end=np.fmin(earlier["end"], 0)))
        totals = columns.filter(["charge"]).join(jobs[["nodes", "billing"]])
        table = work.drop(columns=["parents", "machine", "constraints"]).assign(
            **dict(columns) | dict(needs) | dict(totals.div(needs["instances"], axis=0)),
            job=work["submission"],
            task=0,
            gang=True,
            spread=True,
            duration=duration,
            estimate=np.fmax(left, duration),
            recorded_priority=jobs["priority"],
            priority=config.tiers(jobs["partition"]) if config.partitions else lowest,
        )
        limits = []
        for i, (of, group, most) in enumerate(config.limits(jobs)):
            for row in jobs.index[(jobs[of] > most * (1 + 1e-9)) & ~table["was_running"]]:
                raise InputError(
                    f"Job {jobs['job'][row]} needs {jobs[of][row]:g} {of} and could never start, "
                    f"as {group[row]} is {most[row]:g}. Raise that limit, or lift it with None."
                )
            table[f"limit_{i}"], table[f"limit_{i}_of"] = most, group
            limits.append(Limit(f"limit_{i}_of", f"limit_{i}", None if of == "jobs" else of))
        backfill, name = config.backfill, "slurm" if config.settings else "easy"
        rules = resolve_policy(model.policy or Scheduler(order=order, backfill=backfill, name=name))
        if isinstance(rules, Scheduler) and rules.backfill != "conservative":
            rules = dataclasses.replace(rules, limits=[*rules.limits, *limits], name=repr(rules))
        elif limits:
            raise InputError(
                f"The policy {policy_name(rules)} cannot keep this site's limits. Lift them with "
                "`limits`, or simulate the jobs alone with sim.read_workload(store)."
            )
        table, displaced = self._pinned(table, cluster, factor)
        table["constraint"] = table["constraint"].mask(table["constraint"] == "")
        narrowed = int((needs != wanted).any(axis=1).sum())
        counts = {"jobs narrowed to fit the cluster": narrowed, DISPLACED: displaced}
        return table, rules, {"cluster": cluster, "overcommit": factor}, counts

    def _pinned(self, table: pd.DataFrame, cluster: Cluster, factor: float) -> tuple[Any, int]:
        """A running job gets a row for each of its nodes. If one is gone or full, it goes first."""
        running = table.index[table["was_running"]]
        used = self.used[self.used.index.isin(running)]
        used = used if len(cluster) > 1 else pd.Series(cluster.names[0], running)
        names = [name for name in RESOURCES if name in cluster.resources]
        held = table.loc[used.index, names].groupby(used.to_numpy()).cumsum()
        sizes = cluster.machines.set_index("machine")[names].reindex(used).to_numpy() * factor
        fitting = (held <= sizes * (1 + 1e-12)).all(axis=1).groupby(level=0).sum()
        stays = fitting.index[fitting == table["instances"][fitting.index]]
        stays = stays[used.groupby(level=0).size()[stays] == fitting[stays]]
        used = used[stays].astype(object)
        rows = table.loc[used.index].assign(machine=used.to_numpy(), instances=1, constraint="")
        rows["task"] = used.groupby(level=0).cumcount().to_numpy()
        others = table.drop(stays)
        others.loc[running.difference(stays), "priority"] = table["priority"].max() + 1
        return pd.concat([rows, others]) if len(rows) else others, len(running) - len(stays)


def _nodes_of(profile: Profile, jobs: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The nodes by name, and those on which each job ran. An unknown amount is infinite.

    Without a listing, a node is as large as the most that it ever held, and all grow alike to a
    stated total. If the log names no nodes either, the totals are one pool.
    """
    ran = jobs.dropna(subset="start")
    lists = ran["node_list"].dropna().astype(object)
    used = lists.map({text: node_names(text) for text in lists.unique()}).explode().dropna()
    totals = pd.Series(profile.capacity, RESOURCES, dtype=float)
    if profile.nodes:
        nodes = pd.DataFrame(map(structs.asdict, profile.nodes)).set_index("name")
    elif len(lists) and len(lists) >= 0.99 * len(ran):
        held = ran.loc[used.index]
        each = held[RESOURCES].div(used.groupby(level=0).size()[used.index], axis=0)
        nodes = _peaks(held, each, used)
        nodes = (nodes * (totals / nodes.sum()).clip(lower=1).fillna(1)).assign(features=None)
        nodes["gpu"] = np.ceil(nodes["gpu"].fillna(0) - 1e-9)
        if profile.capacity and "memory" not in profile.capacity:
            nodes["memory"] = np.inf
    else:
        used = pd.Series(_POOL, ran.index)
        most_gpus = _peaks(ran, ran[["gpu"]], used).max(axis=None)
        totals["gpu"] = profile.capacity.get("gpu") or most_gpus
        nodes = pd.DataFrame([totals], [_POOL]).assign(features=None)[: len(profile.capacity)]
    nodes[RESOURCES] = nodes[RESOURCES].astype(float).fillna({"gpu": 0})
    for name in ("cpu", "memory"):
        nodes[name] = nodes[name] if (nodes[name] > 0).all() else np.inf
    if "partitions" not in nodes or not nodes["partitions"].map(len).any():
        partition = jobs.loc[used.index, "partition"].astype(object)
        seen = partition.dropna().groupby(used.to_numpy()[partition.notna()]).unique()
        every = tuple(jobs["partition"].dropna().unique())
        divided = len(every) > 1 and len(used) and len(nodes) > 1
        nodes["partitions"] = [tuple(seen.get(x, ())) if divided else every for x in nodes.index]
    return nodes, used


def _peaks(jobs: pd.DataFrame, amounts: pd.DataFrame, group: pd.Series) -> pd.DataFrame:
    """For each group, the most that its jobs held at once."""
    order = np.argsort(np.append(jobs["end"].fillna(np.inf), jobs["start"]), kind="stable")
    changes = pd.concat([-amounts, amounts], ignore_index=True).take(order)
    groups = np.tile(group, 2)[order]
    return changes.groupby(groups).cumsum().clip(lower=changes).groupby(groups).max().round(9)


def _resized(nodes: pd.DataFrame, share: Any, seed: int) -> pd.DataFrame:
    """That share of the nodes, or of each named partition's. Copies join that partition alone."""
    if not isinstance(share, Mapping):
        if len(nodes) == 1:
            return nodes.assign(**nodes[RESOURCES] * share)
        alike = nodes.groupby(nodes["partitions"].map(str), sort=False)
        return nodes if share == 1 else pd.concat(_drawn(part, share, seed) for _, part in alike)
    for name, factor in share.items():
        check_choice("partition", name, nodes["partitions"].explode().dropna().unique())
        if nodes.index.dtype.kind == "i" and len(nodes["partitions"].iloc[0]) > 1:
            raise InputError(f"The log does not name the nodes of {name}. Give one share for all.")
        own = nodes["partitions"].map(frozenset([name]).intersection).astype(bool)
        drawn = (_resized if len(nodes) == 1 else _drawn)(nodes[own], factor, seed)
        pairs = drawn["partitions"].items()
        drawn["partitions"] = [x if node in nodes.index else (name,) for node, x in pairs]
        kept = nodes.index[~own | nodes.index.isin(drawn.index)]
        nodes = pd.concat([nodes[~own], drawn]).loc[[*kept, *drawn.index.difference(nodes.index)]]
    return nodes


def _drawn(nodes: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    chosen = nodes.take(np.sort(drawn_evenly(nodes, max(round(len(nodes) * share), 1), seed)))
    copies = chosen.groupby(level=0).cumcount().items()
    return chosen.set_axis([f"{node}+{copy}" if copy else node for node, copy in copies])


def _seats(cluster: Cluster, needs: pd.DataFrame) -> pd.Series:
    """For each job, how many machines meet its `constraint` and hold its share."""
    names = [name for name in RESOURCES if name in cluster.resources]
    sizes, kinds = cluster.machines[names].to_numpy(), needs.groupby(["constraint", *names])
    allowed = {x: sizes[cluster._meets(x)] * (1 + 1e-12) for x in needs["constraint"].unique()}
    counts = [(allowed[x] >= share).all(axis=1).sum() for x, *share in kinds.size().index]
    return pd.Series(np.array(counts, int)[kinds.ngroup()], needs.index)
