"""Figures of a `Backtest`: a model beside its baseline."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.plots.core import Plot, known
from trace_lib.plots.style import GUIDE


def roc(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: each predictor's recall by its false alarms."""
    return _trade_off(table, ax, "false_alarm_share", "recall", "False-positive rate", "Recall")


def precision_recall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: each predictor's precision by its recall."""
    return _trade_off(
        table, ax, "recall", "precision", "Recall", "Precision", drawstyle="steps-pre"
    )


def stopping_trade(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: the waste saved by stopping flagged jobs, by the good jobs stopped."""
    known(table, "saved_share", need="The tested jobs state no requests, so the saving is unknown.")
    return _trade_off(
        table, ax, "good_stopped_share", "saved_share", "Good jobs stopped", "Waste saved"
    )


def calibration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.calibration`: how often the outcome came, by how likely it was said to be."""
    rows = known(table, "mean_score", "case_share").query("case_share > 0")
    plot = Plot(table, ax, rows.assign(_support=rows["cases"]), x="mean_score", hue=["predictor"])
    for panel in plot.points("case_share", dodge=0, joined=True).axes:
        panel.plot(*[[rows["mean_score"].min(), 1]] * 2, **GUIDE)
    plot.note("The diagonal is perfect calibration.")
    if (table["case_share"] == 0).any():
        plot.note("Bins without a case are not drawn.")
    return plot.finish("Predicted chance", "Observed share", "log percent", "log percent")


def _trade_off(
    table: pd.DataFrame, ax: Axes | None, x: str, y: str, *labels: str, **style: Any
) -> Axes:
    plot = Plot(table, ax, known(table, x, y), x=x, hue=["predictor"]).curves(y, **style)
    for panel, rows, look in plot.series():
        chosen = rows[rows["chosen"]]
        panel.plot(chosen[x], chosen[y], **look.point(), markersize=5)
        chance = [rows["cases"].iloc[0] / rows["jobs"].iloc[0]] * 2 if y == "precision" else [0, 1]
        panel.plot([0, 1], chance, **GUIDE)
    plot.note("Markers are at the threshold, and the thin line is chance.")
    return plot.finish(labels[0], labels[1], "percent", "whole", xlim=(-0.02, 1))
