"""Testing a predictor of job outcomes on the jobs that came after those it learned from."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trace_lib.errors import InputError, MissingDataError, check_choice, check_number, warn
from trace_lib.history.caveats import Caveat, caveats_of
from trace_lib.query import intervals
from trace_lib.query.grouping import with_first
from trace_lib.query.intervals import Values, checked_ci

FEWEST_CASES = 10
_TRAINING_PART = 5 / 7
_POINTS_PER_CURVE = 400
_RESAMPLES = 399
_SCORE_EDGES = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


class Classifier(Protocol):
    """The part of scikit-learn's interface that is used."""

    def fit(self, features: Any, labels: Any, /) -> Any: ...

    def predict_proba(self, features: Any, /) -> Any: ...


class Backtest:
    """A model and a one-line baseline, trained on a trace's earlier jobs and tested on the rest.

    The model learns from the jobs that had ended before the split, and is tested on those that
    were submitted after it. The baseline is the share of the program's earlier jobs that had the
    outcome, with one more job that has it at the training set's rate. Where a job names no
    program, its user stands in. Jobs that have not ended are left out.

    Each cell has a model of its own. A cell needs ten jobs with the outcome, and ten without, on
    each side of the split. `scores` has a row for each tested job and predictor.

    Parameters
    ----------
    features
        From `job_features`. The model sees its numbers and last outcomes, with -1 for missing, but
        no label, no name and no date. So it also sees any column of numbers that you add.
    model
        Anything with scikit-learn's `fit` and `predict_proba`. None tests the baseline alone.
    split_day
        The time of the split, in days since the trace began. The default is when five in seven
        jobs had been submitted, rounded to a whole day if nearly all of them span four or more.
    outcome
        "FAIL" or "KILL".

    Examples
    --------
    >>> from trace_lib import borg
    >>> table = borg.Backtest(borg.job_features(), split_day=1).summary(threshold=0.3)
    """

    def __init__(
        self,
        features: pd.DataFrame,
        model: Classifier | None = None,
        *,
        split_day: float | None = None,
        outcome: str = "FAIL",
    ) -> None:
        check_choice("outcome", outcome, ["FAIL", "KILL"])
        if "label_end_h" not in features:
            raise InputError("A backtest needs the table of job_features, with its labels.")
        check_number("split_day", split_day or 0, least=0)
        self.outcome = outcome
        self._attrs: dict[str, Any] = dict(features.attrs, by=["predictor"], ci=None, left_out={})
        self._attrs["caveats"] = caveats_of(features)
        scored, refusals = [], []
        for cell, jobs in features.groupby("cell", sort=False):
            try:
                scored.append(self._tested(cell, jobs, model, split_day or _default_split(jobs)))
            except MissingDataError as refusal:
                refusals.append(str(refusal))
        if not scored:
            raise MissingDataError(" ".join(refusals[:4]) or "No job was submitted in the window.")
        for reason in refusals:
            warn(f"{reason} The cell is left out.")
        self.scores = self._table(scored)

    def summary(
        self, threshold: float = 0.5, *, ci: float | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """A row per predictor: its `auc`, `average_precision` and `brier` score on the tested jobs.

        `cases` of the `jobs` had the outcome. The columns of `curves` follow, at `threshold`. `ci`
        adds intervals by resampling users, since one user's jobs tend to fail together.
        """
        check_number("threshold", threshold, 0, 1)
        ci, rows = checked_ci(ci), []
        for names, jobs in self._each():
            row = {**names, "split_day": jobs["split_day"].iloc[0], **_quality(jobs, ci, seed)}
            row["brier"] = math.fsum((jobs["score"] - jobs["is_case"]) ** 2) / len(jobs)
            rows.append(pd.DataFrame([row]).join(_stopping(jobs, [threshold])))
        table = self._table(rows)
        table.attrs["ci"] = ci
        return table

    def curves(self, threshold: float = 0.5) -> pd.DataFrame:
        """What would follow from stopping, at its submission, each job that reaches a `threshold`.

        Of the `stopped` jobs, `precision` is the part with the outcome. They are `recall` of all
        with it, `false_alarm_share` of all without, and `good_stopped_share` of those that would
        FINISH. `saved_h` are the requested hours of the stopped jobs with the outcome, of GPUs
        where those held any and else of CPUs. `saved_share` is their part of all such jobs' hours,
        and `good_stopped_h` are the hours of the good jobs. The threshold given is `chosen`.
        """
        check_number("threshold", threshold, 0, 1)
        rows = []
        for names, jobs in self._each():
            scores = np.sort(jobs["score"].to_numpy())[::-1]
            ranks = np.geomspace(1, len(scores), _POINTS_PER_CURVE).round().astype(int) - 1
            curve = _stopping(jobs, np.unique([*scores[ranks], threshold])[::-1])
            chosen = curve["threshold"] == threshold
            rows.append(curve.assign(chosen=chosen, **_quality(jobs), **names))
        return self._table(rows)

    def calibration(self) -> pd.DataFrame:
        """For bins of the score, the `jobs`, their `mean_score` and the `case_share` among them."""
        rows = []
        for names, jobs in self._each():
            step = np.searchsorted(_SCORE_EDGES[1:-1], jobs["score"], "right")
            bins = jobs.groupby(step).agg(
                jobs=("score", "size"),
                cases=("is_case", "sum"),
                mean_score=("score", "mean"),
                case_share=("is_case", "mean"),
            )
            bins.insert(0, "score_from", np.take(_SCORE_EDGES, bins.index))
            bins.insert(1, "score_to", np.take(_SCORE_EDGES, bins.index + 1))
            rows.append(bins.assign(**names))
        return self._table(rows)

    def verdict(self) -> str:
        """Sentences that say, for each cell, whether the model is as good as the baseline."""
        sentences = []
        for cell, rows in self.summary().set_index("predictor").groupby("cell", sort=False):
            if "model" not in rows.index:
                return "No model was tested, only the baseline."
            areas = rows.loc[["model", "baseline"], ["auc", "average_precision"]].to_numpy(float)
            words = {2: "at least as good as", 1: "only by one measure as good as", 0: "worse than"}
            sentences.append(
                f"In cell {cell}, the model is {words[int((areas[0] >= areas[1]).sum())]} the "
                f"baseline: its AUC is {areas[0, 0]:.3f} against {areas[1, 0]:.3f}, and its "
                f"average precision {areas[0, 1]:.3f} against {areas[1, 1]:.3f}."
            )
        return " ".join(sentences)

    def _tested(
        self, cell: str, jobs: pd.DataFrame, model: Classifier | None, split_day: float
    ) -> pd.DataFrame:
        is_case, has_ended = jobs["outcome"].isin([self.outcome]), jobs["outcome"].notna()
        if has_ended.any() and jobs["label_end_h"].isna().all():
            raise MissingDataError(
                f"Cell {cell} does not say when its jobs ended, as a log without waits does not. "
                "So it cannot be told which outcomes were known at a submission."
            )
        is_later = jobs["begin_h"] >= 24 * split_day
        train, test = ~is_later & (jobs["label_end_h"] < 24 * split_day), is_later & has_ended
        counts = [(side & kind).sum() for kind in (is_case, ~is_case) for side in (train, test)]
        if min(counts) < FEWEST_CASES:
            raise MissingDataError(
                f"Cell {cell} has too few jobs to predict {self.outcome}: {counts[0]:,} of "
                f"the {train.sum():,} known to have ended before day {split_day:.3g}, and "
                f"{counts[1]:,} of the {test.sum():,} submitted later. Each side needs "
                f"{FEWEST_CASES} with that outcome and as many without."
            )
        baseline = _baseline(jobs, self.outcome, is_case[train].mean())
        scores = {"baseline": baseline[test]}
        if model is not None:
            inputs = _inputs(jobs).assign(baseline=baseline)
            model.fit(inputs[train], is_case[train])
            scores = {"model": model.predict_proba(inputs[test])[:, 1], **scores}
        resource = (
            "gpu" if "label_gpu_h" in jobs and jobs["label_gpu_h"][test & is_case].sum() else "cpu"
        )
        tested = jobs.loc[test, ["cell", "job", "user", "outcome", "origin"]].assign(
            is_case=is_case,
            split_day=split_day,
            resource=resource,
            requested_h=jobs[f"label_{resource}_h"],
        )
        self._attrs["left_out"][cell] = {"jobs not ended": int((is_later & ~has_ended).sum())}
        self._attrs["caveats"].append(Caveat("period", f"tested from day {split_day:.3g}", cell))
        return pd.concat(tested.assign(predictor=name, score=own) for name, own in scores.items())

    def _each(self) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
        keys = ["cell", "predictor", "origin"]
        for names, jobs in self.scores.groupby(keys, sort=False):
            yield dict(zip(keys, names, strict=True)), jobs

    def _table(self, parts: list[pd.DataFrame]) -> pd.DataFrame:
        table = with_first(pd.concat(parts, ignore_index=True), "cell", "predictor")
        table["origin"] = table.pop("origin")
        table.attrs = dict(self._attrs)
        return table


def _default_split(jobs: pd.DataFrame) -> float:
    early, day, late = map(float, jobs["begin_h"].quantile([0.05, _TRAINING_PART, 0.95]) / 24)
    return round(day) if late - early >= 4 else day


def _baseline(jobs: pd.DataFrame, outcome: str, rate: float) -> pd.Series:
    def of(owner: str) -> pd.Series:
        earlier = jobs[f"{owner}_jobs"].astype(float)
        cases = (jobs[f"{owner}_{outcome.lower()}_share"].fillna(0) * earlier).round()
        return (cases + rate) / (earlier + 1)

    return of("program").fillna(of("user")).fillna(rate)


def _inputs(jobs: pd.DataFrame) -> pd.DataFrame:
    """Ids and dates would let a model learn the training days by heart."""
    hidden = ["job", "begin_h", "day", "weekday", *jobs.filter(regex="^label_")]
    numbers = jobs.drop(columns=hidden).select_dtypes(["number", "bool"]).astype(float).fillna(-1)
    for owner in ("program", "user"):
        for outcome in ("FAIL", "KILL", "FINISH"):
            last = jobs[f"{owner}_last_outcome"].isin([outcome])
            numbers[f"{owner}_last_{outcome.lower()}"] = last.astype(float)
    return numbers


def _quality(jobs: pd.DataFrame, ci: float | None = None, seed: int = 0) -> dict[str, Any]:
    """The jobs, the cases and the two areas, which `ci` gives intervals by resampling users."""
    # A job's level is its place among the different scores, from the highest down.
    level = np.unique(-jobs["score"].to_numpy(), return_inverse=True)[1]
    is_case = jobs["is_case"].to_numpy()
    exact = _areas(level, is_case, np.ones(len(jobs)))
    if ci:
        user, users = pd.factorize(jobs["user"], use_na_sentinel=False)
        weights = np.random.default_rng(seed).poisson(1, (_RESAMPLES, len(users)))
        resampled = np.column_stack([_areas(level, is_case, of_user[user]) for of_user in weights])
    columns = {"jobs": len(jobs), "cases": is_case.sum()}
    for number, name in enumerate(("auc", "average_precision")):
        columns[name] = exact[number]
        if ci:
            ends = intervals.percentile_ends(resampled[number], ci)
            enough = 1 if len(users) >= intervals.FEWEST_UNITS else np.nan
            columns[f"{name}_low"], columns[f"{name}_high"] = ends * enough
    return columns


def _areas(level: NDArray[np.intp], is_case: NDArray[np.bool_], weights: Values) -> Values:
    """The areas under the ROC curve, where a tie counts half, and under precision by recall."""
    cases, others = (np.bincount(level, weights * kind) for kind in (is_case, ~is_case))
    if not (cases.sum() and others.sum()):
        return np.full(2, np.nan)
    outranked = (others * (cases.cumsum() - cases / 2)).sum() / others.sum()
    precision = cases.cumsum() / np.maximum((cases + others).cumsum(), 1)
    return np.array([outranked / cases.sum(), (cases * precision).sum() / cases.sum()])


def _stopping(jobs: pd.DataFrame, thresholds: Any) -> pd.DataFrame:
    """The columns of `Backtest.curves` at each threshold."""
    jobs = jobs.sort_values("score", ascending=False, kind="stable")
    stopped = np.searchsorted(-jobs["score"].to_numpy(), -np.asarray(thresholds), "right")
    is_case, is_good, hours = jobs["is_case"], jobs["outcome"] == "FINISH", jobs["requested_h"]

    def total(values: pd.Series) -> Values:
        return np.append(0, values.fillna(0).to_numpy(float).cumsum())[stopped]

    def share(values: pd.Series) -> Values:
        return total(values) / (float(values.sum()) or math.nan)

    wasted, has_hours = hours * is_case, 1 if hours.count() else math.nan
    largest = wasted.fillna(0).argmax()
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "stopped": stopped,
            "precision": total(is_case) / np.where(stopped, stopped, np.nan),
            "recall": share(is_case),
            "false_alarm_share": share(~is_case),
            "good_stopped": total(is_good).astype(int),
            "good_stopped_share": share(is_good),
            "resource": jobs["resource"].iloc[0],
            "saved_h": total(wasted) * has_hours,
            "saved_share": share(wasted),
            "good_stopped_h": total(hours * is_good) * has_hours,
            "largest_job": jobs["job"].iloc[largest] if wasted.sum() else None,
            "largest_job_share": wasted.max() / (wasted.sum() or math.nan),
        }
    )
