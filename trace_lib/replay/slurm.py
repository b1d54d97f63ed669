"""Slurm's configuration, as `trace-lib slurm` exports it, and what it means for each job."""

import copy
import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.formats.logs.spellings import gibibytes
from trace_lib.sim.scheduler import Multifactor

WEIGHTS = {
    "age": "PriorityWeightAge",
    "fair_share": "PriorityWeightFairShare",
    "job_size": "PriorityWeightJobSize",
    "partition": "PriorityWeightPartition",
    "qos": "PriorityWeightQOS",
    "association": "PriorityWeightAssoc",
}
OWNER = ["partition", "qos", "account", "user"]  # all that decides a job's limits and shares
_TRES = {"cpu": "cpu", "mem": "memory", "gres/gpu": "gpu", "node": "nodes", "billing": "billing"}
_AMOUNTS = rf"(({'|'.join(_TRES)})=[\d.]+[KMGTP]?(,|$))*"
# Each limit of a QOS, and whose jobs count towards it together.
_QOS_LIMITS = {
    **dict.fromkeys(["MaxTRESPU", "MaxJobsPU"], "user"),
    **dict.fromkeys(["MaxTRESPA", "MaxJobsPA"], "account"),
    **dict.fromkeys(["GrpTRES", "GrpJobs"], ""),
}
# Settings that we do not model, and the values with which they change nothing.
_HARMLESS = {
    "PreemptMode": "OFF|cluster",
    "PriorityFlags": "((FAIR_TREE|CALCULATE_RUNNING|MAX_TRES|NO_NORMAL_\\w+),?)*",
    "PriorityUsageResetPeriod": "NONE",
    "PrioritySiteFactorPlugin": r"\(null\)|.*/none",
    "SchedulerParameters": "(?!.*(bf_max_job_(user|part|assoc)|assoc_limit_stop)).*",
    "OverSubscribe": "NO|EXCLUSIVE|FORCE:1",
    "MaxCPUsPerNode": "UNLIMITED",
    **dict.fromkeys(["ExclusiveUser", "ReqResv"], "NO"),
    **dict.fromkeys(["GrpTRESMins", "GrpTRESRunMins", "GrpWall"], ""),
    **dict.fromkeys(["GrpTRES", "MaxTRESPU", "MaxTRESPA"], _AMOUNTS),
}

Row = dict[str, str]


class Configuration:
    """Any of its parts may be missing, and all are for a log that is not Slurm's."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.settings = dict(re.findall(r"^(\w+) *= *(.*?)\s*$", texts.get("config", ""), re.M))
        blocks = re.split(r"(?=PartitionName=)", texts.get("partitions", ""))[1:]
        partitions = (dict(re.findall(r"(\w+)=(\S*)", block)) for block in blocks)
        self.partitions = {row["PartitionName"]: row for row in partitions}
        self.qos = {row["Name"]: row for row in _rows(texts.get("qos", ""))}
        self.associations = {
            (row["Account"], row["User"], row.get("Partition", "")): row
            for row in _rows(texts.get("assoc", ""))
            if row["Cluster"].lower() == self.settings.get("ClusterName", row["Cluster"]).lower()
        }
        setting = self.settings.get
        self.backfill = "none" if setting("SchedulerType") == "sched/builtin" else "easy"
        self.counts_memory = "MEMORY" in setting("SelectTypeParameters", "MEMORY").upper()
        self._is_multifactor = setting("PriorityType") == "priority/multifactor"
        self._flags = set(setting("PriorityFlags", "").upper().split(","))
        enforced = re.search("limits|safe|all", setting("AccountingStorageEnforce", "limits"))
        self._enforces_limits = bool(enforced and (self.qos or self.associations))

    def changed(self, weights: Mapping[str, float], limits: Mapping[str, Any]) -> "Configuration":
        """With the `weights` and `limits` of `replay`."""
        new = copy.deepcopy(self)
        if (weights and not self._is_multifactor) or (limits and not self._enforces_limits):
            raise InputError(
                "Other weights need a multifactor priority, and other limits need Slurm to enforce "
                "them. The store has no such configuration: ingest the folder of `trace-lib slurm`."
            )
        for name, weight in weights.items():
            check_choice("weight", name, WEIGHTS)
            if not _number(str(weight)) >= 0:
                raise InputError(f"The weight {name} is {weight}. Give 0 or more.")
            new.settings[WEIGHTS[name]] = str(weight)
        owners: dict[str, list[Row]] = {}
        for (account, user, _), row in new.associations.items():
            owners.setdefault(user or account, []).append(row)
        owners |= {name: [row] for name, row in new.qos.items()}
        for name, changes in limits.items():
            check_choice("QOS, account or user", name, owners)
            if not isinstance(changes, Mapping):
                raise InputError('Give limits such as {"normal": {"MaxTRESPU": "cpu=96"}}.')
            fields = _QOS_LIMITS if name in new.qos else ("GrpTRES", "GrpJobs", "MaxJobs")
            for field, value in changes.items():
                check_choice(f"limit of {name}", field, fields)
                text = "" if value is None else str(value).replace(" ", "")
                if "=" in text and not re.fullmatch(_AMOUNTS, text, re.IGNORECASE):
                    raise InputError(
                        f"{field} is {text!r}. Give amounts of {', '.join(_TRES)}, such as "
                        "'cpu=96,mem=500G', or None for no limit."
                    )
                for row in owners[name]:
                    row[field] = text
        return new

    def not_modelled(self) -> list[str]:
        rows = [self.settings, *self.partitions.values(), *self.qos.values()]
        found = (
            f"{name}={row[name]}" if row is self.settings else name
            for row in [*rows, *self.associations.values()]
            for name, harmless in _HARMLESS.items()
            if row.get(name) and not re.fullmatch(harmless, row[name], re.IGNORECASE)
        )
        return list(dict.fromkeys(found))

    def tiers(self, partition: pd.Series) -> pd.Series:
        return _looked_up(partition, self.partitions, "PriorityTier")

    def billing(self, jobs: pd.DataFrame) -> pd.Series:
        """What each job is charged per second: its CPUs, unless its partition has weights."""
        billing, combine = jobs["cpu"].copy(), "max" if "MAX_TRES" in self._flags else "sum"
        for name, row in self.partitions.items():
            if weights := _tres(row.get("TRESBillingWeights", ""), per_unit=True):
                parts = jobs.loc[jobs["partition"] == name, list(weights)] * list(weights.values())
                billing[parts.index] = parts.agg(combine, axis=1)
        return billing

    def limits(self, jobs: pd.DataFrame) -> Iterator[tuple[str, pd.Series, pd.Series]]:
        """Each kind of limit: the column it adds up and, by job, who shares it and its size."""
        if not self._enforces_limits:
            return
        owners = jobs[OWNER].astype(object).fillna("").groupby(OWNER)
        found = [self._limits_of(*owner) for owner in owners.groups]
        for kind in dict.fromkeys(kind for of_owner in found for kind in of_owner):
            rows = pd.DataFrame([of_owner.get(kind, ("", np.nan)) for of_owner in found])
            rows = rows.take(owners.ngroup()).set_axis(jobs.index)
            yield kind[-1], rows[0].astype("category"), rows[1]

    def _limits_of(self, partition: str, qos: str, account: str, user: str) -> dict[Any, Any]:
        """A limit comes from the first that defines it: the partition's QOS, the job's QOS, and
        the associations from the user's upwards. Of those, the Grp limits all hold at once.
        """
        names = [self.partitions.get(partition, {}).get("QoS", ""), qos]
        overrules = "overpartqos" in self.qos.get(qos, {}).get("Flags", "").lower()
        found: dict[tuple[Any, ...], tuple[str, float]] = {}
        for name in reversed(names) if overrules else names:
            for field, per in _QOS_LIMITS.items():
                who = {"user": f" for {user}", "account": f" for {account}"}.get(per, "")
                for of, most in _amounts(self.qos.get(name, {}), field):
                    found.setdefault((field, of), (f"{field} of QOS {name}{who}", most))
        own = (account, user, partition * ((account, user, partition) in self.associations))
        keys = [("root", "", ""), *((name, "", "") for name in self._ancestry(account)), own]
        for depth, key in reversed(list(enumerate(keys))):
            row = self.associations.get(key, {})
            for of, most in _amounts(row, "MaxJobs"):
                found.setdefault(("MaxJobsPU", of), (f"MaxJobs of {' '.join(own)}", most))
            for field in ("GrpTRES", "GrpJobs"):
                for of, most in (x for x in _amounts(row, field) if (field, x[0]) not in found):
                    found[depth, of] = (f"{field} of {' '.join(key)}".strip(), most)
        return found

    def order(
        self, jobs: pd.DataFrame, nodes: pd.DataFrame, earlier: pd.DataFrame
    ) -> tuple[Multifactor | str, pd.DataFrame]:
        """The queue's order, and the columns that it reads.

        The `earlier` jobs, whose times are negative, give the usage at the start.
        """
        if not self._is_multifactor:
            return "submit", jobs[[]]
        weight = {name: _number(self.settings.get(key) or "0") for name, key in WEIGHTS.items()}
        size = (jobs["nodes"] / len(nodes) + jobs["cpu"] / nodes["cpu"].sum()) / 2
        favours_small = self.settings.get("PriorityFavorSmall", "").lower() == "yes"
        base = weight["job_size"] * (1 - size if favours_small else size)
        users = {f"{account} {user}": row for (account, user, _), row in self.associations.items()}
        for name, flag, keys, rows, field in [
            ("partition", "PART", jobs["partition"], self.partitions, "PriorityJobFactor"),
            ("qos", "QOS", jobs["qos"], self.qos, "Priority"),
            ("association", "ASSOC", jobs["account"].str.cat(jobs["user"], " "), users, "Priority"),
        ]:
            most = _looked_up(pd.Series(list(rows)), rows, field).max()
            is_raw = self._flags & {f"NO_NORMAL_{flag}", "NO_NORMAL_ALL"} or not most > 0
            base += weight[name] * _looked_up(keys, rows, field) / (1 if is_raw else most)
        for name, each in _tres(self.settings.get("PriorityWeightTRES", "")).items():
            if name in nodes and not self._flags & {"NO_NORMAL_TRES", "NO_NORMAL_ALL"}:
                totals = nodes.explode("partitions").groupby("partitions")[name].sum()
                each /= jobs["partition"].astype(object).map(totals[totals > 0])
            base += (each * jobs[name]).fillna(0)

        half_life = self._seconds("PriorityDecayHalfLife", "7-00:00:00") or 1e15
        decay, paths = np.log(2) / half_life, self._paths(pd.concat([jobs, earlier]))
        seconds = (np.expm1(decay * earlier["end"]) - np.expm1(decay * earlier["start"])) / decay
        usage = (self._charge(earlier) * seconds).groupby(paths.iloc[len(jobs) :].to_numpy()).sum()
        shares = {
            (*self._ancestry(account), user)[: None if user else -1]: row["Share"]
            for (account, user, _), row in self.associations.items()
        }
        own = paths.iloc[: len(jobs)].set_axis(jobs.index)
        levels = pd.DataFrame({f"account_{i}": own.str.get(i) for i in range(max(map(len, own)))})
        return Multifactor(
            base="base_priority",
            age=weight["age"],
            max_age=self._seconds("PriorityMaxAge", "7-00:00:00") or 1e-9,
            fair_share=weight["fair_share"],
            half_life=half_life,
            period=self._seconds("PriorityCalcPeriod", "00:05:00") or 60,
            accounts=list(levels),
            shares={x: np.inf if text == "parent" else _number(text) for x, text in shares.items()},
            usage=usage.to_dict(),
            charge="charge",
        ), levels.assign(base_priority=base, charge=self._charge(jobs))

    def _charge(self, jobs: pd.DataFrame) -> pd.Series:
        return jobs["billing"] * _looked_up(jobs["qos"], self.qos, "UsageFactor", missing=1)

    def _paths(self, jobs: pd.DataFrame) -> pd.Series:
        owners = jobs[["account", "user"]].astype(object).fillna("").groupby(["account", "user"])
        paths = [(*self._ancestry(account), user) for account, user in owners.groups]
        return pd.Series(paths, dtype=object).take(owners.ngroup())

    def _ancestry(self, account: str) -> list[str]:
        """The accounts from below the root down to this one. Without parents, the tree is flat."""
        path: list[str] = []
        while account not in ("", "root", *path):
            row, path = self.associations.get((account, "", ""), {}), [account, *path]
            account = row.get("Par Name") or row.get("ParentName") or ""
        return path

    def _seconds(self, name: str, default: str) -> float:
        days, _, time = self.settings.get(name, default).rpartition("-")
        parts = [days or "0", *["0", "0", *time.split(":")][-3:]]
        return float(np.dot(list(map(_number, parts)), [86_400, 3600, 60, 1]))


def _rows(text: str) -> list[Row]:
    return list(csv.DictReader(text.splitlines(), delimiter="|", restval=""))


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise InputError(f"Slurm's configuration has {text!r} where a number belongs.")


def _looked_up(keys: pd.Series, rows: Mapping[str, Row], field: str, missing: float = 0) -> Any:
    values = {name: _number(row[field]) for name, row in rows.items() if row.get(field)}
    return keys.astype(object).map(values).astype(float).fillna(missing)


def _amounts(row: Row, field: str) -> Iterator[tuple[str, float]]:
    if text := row.get(field):
        if "Jobs" not in field and "=" not in text:
            raise InputError(f"{field} is {text!r}. Give amounts such as 'cpu=96,gres/gpu=4'.")
        yield from _tres(text).items() if "=" in text else [("jobs", _number(text))]


def _tres(text: str, per_unit: bool = False) -> dict[str, float]:
    """Such as `cpu=48,mem=500G`, by our columns. A weight `per_unit` of memory becomes per GiB."""
    amounts = {}
    for name, value in re.findall(r"([^,=]+)=([^,]+)", text):
        if name.lower() in _TRES:
            unit = value[-1].upper() * (value[-1].upper() in "KMGTP")
            number = _number(value[: -1 if unit else None])
            scale = gibibytes(f"1{unit}") if name.lower() == "mem" else 1024 if unit == "K" else 1
            amounts[_TRES[name.lower()]] = number * scale ** (-1 if per_unit else 1)
    return amounts
