"""A job log's site: its jobs, nodes and rules, and how they become a simulation."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError
from trace_lib.formats.schema import SECOND
from trace_lib.history.periods import Span
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.replay import nodes, tasks
from trace_lib.replay.model import Model
from trace_lib.replay.nodes import RESOURCES
from trace_lib.replay.slurm import OWNER, Configuration
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.scheduler import Limit, Scheduler, policy_name
from trace_lib.sim.simulation import resolve_policy
from trace_lib.store.database import identifier

_TIMES = ["begin", "submit", "start", "end"]


class DisagreementError(InputError, MissingDataError):
    """The log and its configuration disagree. The one of the log's own time is missing."""


class Log:
    """`jobs` has every attempt of the cell, selected or not, in seconds from its first event.

    `needs` has what each takes of one node, and `used` the nodes on which it ran.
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
            (begin_time - {self.zero}) / {SECOND} AS begin, on_hold, 0 AS machine"""
        further = (
            sql for name, sql in columns.items() if name not in (*stated, "job", "tier", "priority")
        )
        listed = ", ".join([own, *map(identifier, stated), *further])
        jobs = tasks.read_attempts(scope, cell.window, listed, whole_cell=True)
        for name in names:
            jobs[name] = jobs[name] if name in jobs else pd.Series(dtype=object, index=jobs.index)
        self.nodes, self.used = nodes.nodes_of(profile, jobs)
        if not config.counts_memory:
            self.nodes["memory"] = np.inf
        largest = self.nodes[RESOURCES].max().replace(0, np.nan)
        fewest = np.ceil((jobs[RESOURCES] / largest).max(axis=1) - 1e-9)
        jobs["nodes"] = jobs["nodes"].astype(float).fillna(fewest).fillna(1).clip(lower=1)
        self.jobs = jobs.assign(billing=config.billing(jobs), row=jobs.index)
        self.with_gpus = bool(jobs["gpu"].any())
        self.not_modelled = config.not_modelled()
        if jobs["constraints"].str.contains(r"[\[(*]", na=False).any():
            self.not_modelled.append("Constraints with counts or brackets")

    def attempts(self, span: Span) -> pd.DataFrame:
        """Those of the selected jobs that overlap the span, in seconds from its start."""
        jobs = self.jobs.assign(**self.jobs[_TIMES] - (span[0] - self.zero) / SECOND)
        began, ended = jobs["submit"] <= (span[1] - span[0]) / SECOND, jobs["end"] <= 0
        return jobs[jobs["selected"] & began & (~ended | (jobs["begin"] >= 0))]

    def own_cluster(self) -> Cluster:
        if self.nodes.empty:
            raise MissingDataError(
                f"The size of cluster {self.name} is unknown. Ingest its log with --capacity, such "
                "as cpu=512 or a listing from sinfo, or give a cluster."
            )
        return nodes.as_cluster(self.nodes, self.with_gpus)

    def needs(self, jobs: pd.DataFrame, cluster: Cluster, is_own: bool = True) -> pd.DataFrame:
        """Each job's `instances`, the amounts of each, and the `constraint` on their machines."""
        count = jobs["nodes"] if len(cluster) > 1 else pd.Series(1, jobs.index)
        needs = (
            jobs[RESOURCES].div(count, axis=0).assign(instances=count.astype(int), constraint="")
        )
        needs["gpu"] = needs["gpu"].where(needs["gpu"] < 1, np.ceil(needs["gpu"] - 1e-9))
        if not is_own:
            return needs
        # A job on unlike nodes took less than its mean share of the smaller ones.
        used = self.used[self.used.index.isin(jobs.index[count > 1])]
        sizes = self.nodes[RESOURCES].reindex(used).set_axis(used.index).groupby(level=0)
        smallest = sizes.min().where(sizes.sum() >= jobs[RESOURCES].reindex(sizes.min().index))
        needs[RESOURCES] = np.fmin(needs[RESOURCES], smallest.reindex(jobs.index))
        asked = jobs["constraints"].astype(object).fillna("").str.replace(",", "&")
        known = ~asked.str.contains(r"[\[(*]") & self.nodes["features"].map(bool).any()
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
        ran = self.jobs.loc[attempts.loc[attempts["start"].notna(), "row"]]
        config = self.configuration
        if self.nodes.empty:
            return
        for column, known in (("partition", config.partitions), ("qos", config.qos)):
            rows = ran.index[ran[column].notna() & ~ran[column].isin(list(known)) & bool(known)]
            if len(rows):
                yield rows, f"ran in {column} {ran[column][rows[0]]}, which the configuration lacks"
        used = self.used[self.used.index.isin(ran.index)]
        partition, offered = ran["partition"][used.index], self.nodes["partitions"].explode()
        pairs = pd.MultiIndex.from_arrays([used, partition.astype(object)])
        stray = (
            ~used.isin(self.nodes.index) | ~pairs.isin(list(offered.items())) & partition.notna()
        )
        if stray.any():
            yield used.index[stray], f"ran on {used[stray].iloc[0]}, which its partition lacks"
        needs = self.needs(ran, cluster := self.own_cluster())
        if len(rows := ran.index[nodes.seats(cluster, needs) < needs["instances"]]):
            first = needs.loc[rows[0]]
            shares = ", ".join(f"{name} {first[name]:g}" for name in RESOURCES if first[name])
            where = first["constraint"].replace("&", " with ") or "the cluster"
            yield rows, f"needs {shares} on each of {first['instances']} nodes, which {where} lacks"
        # Slurm counts a node once, however many of a group's jobs share it.
        for of, group, most in config.limits(ran):
            amount = ran.get(of, pd.Series(1.0, ran.index))
            peak = nodes.peaks(ran, amount.to_frame(of), group)[of].reindex(group).to_numpy()
            held = amount if of == "nodes" else pd.Series(peak, ran.index)
            if len(rows := ran.index[held > most * (1 + 1e-6)]):
                allowed = f"{group[rows[0]]} is {most[rows[0]]:g} {of}"
                yield rows, f"ran although {allowed}, and {held[rows[0]]:g} were held at once"

    def prepare(
        self, work: pd.DataFrame, model: Model, span: Span, share: float
    ) -> tuple[pd.DataFrame, dict[str, Any], dict[str, int]]:
        """The submissions as a table of tasks, the options of their simulation, and counts."""
        config = self.configuration.changed(model.weights or {}, model.limits or {})
        machines, cluster = self.nodes, model.cluster
        if cluster is None:
            self.own_cluster()
            machines = nodes.resized(
                nodes.resized(machines, share, model.seed), model.machine_share, model.seed
            )
            # Slurm's choice among the nodes is not modelled, so other seeds try other orders.
            machines = machines.sample(frac=1, random_state=model.seed) if model.seed else machines
            cluster = nodes.as_cluster(machines, self.with_gpus)
        opens, factor = (span[0] - self.zero) / SECOND, model.overcommit or 1.0
        jobs, work = self.jobs.loc[work["row"]], work.set_axis(work["row"].rename(None))
        needs = wanted = self.needs(jobs, cluster, model.cluster is None)
        if model.cluster is None:  # what is too wide for a smaller cluster would wait for ever
            needs = needs.assign(
                **needs[RESOURCES].clip(upper=machines[RESOURCES].max() * factor, axis=1)
            )
            needs["instances"] = needs["instances"].clip(
                upper=nodes.seats(cluster, needs).clip(lower=1)
            )

        # A job that still runs is taken to use its time limit, and at least the time that it had.
        left = jobs["requested"] + (jobs["start"] - opens).clip(upper=0).fillna(0)
        so_far = (
            (span[1] - self.zero) / SECOND
            + 1
            - jobs["start"].fillna(jobs["submit"]).clip(lower=opens)
        )
        duration = work["duration"].mask(jobs["end"].isna(), np.fmax(left, so_far.clip(lower=1)))
        # Slurm gives nearly every job its own priority, which would overrule any policy's order.
        lowest = jobs.groupby("tier", observed=True)["priority"].transform("min").fillna(-1)
        earlier = self.jobs.assign(**self.jobs[_TIMES] - opens).query("start < 0")
        order, columns = config.order(
            jobs, machines, earlier.assign(end=np.fmin(earlier["end"], 0))
        )
        totals = columns.filter(["charge"]).join(jobs[["nodes", "billing"]])
        table = work.drop(columns=["parents", "machine", "constraints"]).assign(
            **columns.to_dict("series")
            | dict(needs)
            | dict(totals.div(needs["instances"], axis=0)),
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
            amount = jobs.get(of, pd.Series(1.0, jobs.index))
            for row in jobs.index[(amount > most * (1 + 1e-9)) & ~table["was_running"]]:
                raise InputError(
                    f"Job {jobs['job'][row]} needs {amount[row]:g} {of} and could never start, as "
                    f"{group[row]} is {most[row]:g}. Raise that limit, or lift it with None."
                )
            table[f"limit_{i}"], table[f"limit_{i}_of"] = most, group
            limits.append(Limit(f"limit_{i}_of", f"limit_{i}", None if of == "jobs" else of))
        own = Scheduler(order=order, backfill="easy" if config.backfills else "none")
        rules = resolve_policy(
            model.policy or dataclasses.replace(own, name="slurm" if config.settings else "easy")
        )
        if isinstance(rules, Scheduler) and rules.backfill != "conservative":
            rules = dataclasses.replace(rules, limits=[*rules.limits, *limits], name=repr(rules))
        elif limits:
            raise InputError(
                f"The policy {policy_name(rules)} cannot keep this site's limits. Lift them with "
                "`limits`, or simulate the jobs alone with sim.read_workload(store)."
            )
        table, displaced = self._pinned(table, cluster, factor)
        table["constraint"] = table["constraint"].mask(table["constraint"] == "")
        counts = {
            "jobs narrowed to fit the cluster": int((needs != wanted).any(axis=1).sum()),
            "running at the start, but displaced": displaced,
        }
        return table, {"policy": rules, "cluster": cluster, "overcommit": factor}, counts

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
        rows = table.loc[used[stays].index].assign(
            machine=used[stays].astype(object).to_numpy(), instances=1
        )
        rows = rows.assign(task=rows.groupby(level=0).cumcount().to_numpy(), constraint="")
        others = table.drop(stays)
        others.loc[running.difference(stays), "priority"] = table["priority"].max() + 1
        return pd.concat([rows, others]) if len(rows) else others, len(running) - len(stays)
