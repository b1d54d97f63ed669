"""Figures of a `Backtest`: a model beside its baseline."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    one_cell,
)
from trace_lib.plots.style import GUIDE, nth_look

_NUMBERS = {"model": 0, "baseline": 1}
_RECALL = "Cases flagged (recall)"


@draws("borg.Backtest(borg.job_features(pool=True)).curves()")
def roc(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each predictor's ROC curve, for one cell. The legend gives the area under it."""
    chart = Chart(one_cell(table), ax, "false_alarm_share", "recall")
    origins = chart.rows.drop_duplicates("predictor")
    origins = origins.assign(false_alarm_share=0.0, recall=0.0, chosen=False)
    chart = chart.with_rows(pd.concat([origins, chart.rows], ignore_index=True))
    chart = _by_predictor(chart, " (AUC {auc:.3f})").at(chart["false_alarm_share"])
    return _trade_off(chart, "recall", "Other jobs flagged (false alarms)", _RECALL)


@draws("borg.Backtest(borg.job_features(pool=True)).curves()")
def precision_recall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each predictor's precision by recall, for one cell.

    The legend gives the average precision.
    """
    chart = Chart(one_cell(table), ax, "recall", "precision")
    chart = _by_predictor(chart, " (AP {average_precision:.3f})").styled(drawstyle="steps-pre")
    chance = chart["cases"].iloc[0] / chart["jobs"].iloc[0]
    labels = _RECALL, "Flags that are right (precision)"
    return _trade_off(chart.at(chart["recall"]), "precision", *labels, chance=(chance, chance))


@draws("borg.Backtest(borg.job_features(pool=True)).calibration()")
def calibration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """How often the outcome came, by how likely it was said to be, for one cell.

    Both axes are logarithmic. A bin without a case stands on the lower edge, at 0.
    """
    chart = _by_predictor(Chart(one_cell(table), ax, "mean_score", "case_share"))
    chart, ax = chart.at(chart["mean_score"]).few(chart["cases"], of="cases"), chart.ax
    marks.points(chart, "case_share", joined=True)
    ax.plot((0, 1e-4, 1), (0, 1e-4, 1), "--", **GUIDE)
    chart.note(
        "Dashed: calibrated", "The dashed line is a predictor whose scores are true chances."
    )
    for axis, scale in ((ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale)):
        scale("symlog", linthresh=1e-4, linscale=0.4)
        scales.only_ticks(axis, {0: "0%", 1e-3: "0.1%", 1e-2: "1%", 0.1: "10%", 1: "100%"})
    ax.set(xlim=(-3e-5, 1.3), ylim=(-3e-5, 1.3), xlabel="Predicted chance", ylabel="Observed share")
    ax.grid(True)
    return chart.finish()


@draws("borg.Backtest(borg.job_features(pool=True)).curves()")
def stopping_trade(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The resources saved by stopping flagged jobs, against the good jobs stopped, for one cell.

    The store needs task events, which give the requests.
    """
    if "saved_share" in table and table["saved_share"].isna().all():
        raise MissingDataError(
            "The tested jobs state no requests, so what could be saved is unknown. A Borg trace "
            "has them in its task events."
        )
    chart = _by_predictor(Chart(one_cell(table), ax, "good_stopped_share", "saved_share"))
    hours = words.hours_of(table, chart["resource"].iloc[0])
    star = "*" * int(chart.starred(f"cases' {hours}")["_star"].any())
    chart.note_unit()
    labels = (
        "Good jobs stopped",
        f"Saved of {words.short_count(chart['saved_h'].max())} {hours}{star}",
    )
    return _trade_off(chart.at(chart["good_stopped_share"]), "saved_share", *labels)


def _by_predictor(chart: Chart, said: str = "") -> Chart:
    """A series for each predictor. `said` is filled from its first row, for the legend."""
    looks = {}
    for row in chart.rows.drop_duplicates("predictor").to_dict("records"):
        name = row["predictor"]
        looks[name] = nth_look(_NUMBERS.get(name, 2), name.capitalize() + said.format(**row))
    return chart.split("predictor", looks)


def _trade_off(
    chart: Chart, value: str, x_label: str, y_label: str, chance: tuple[float, float] = (0, 1)
) -> Axes:
    """Draw one share against another, with marks at the chosen threshold, and a line of chance."""
    marks.curves(chart, value)
    for one in chart.where(chart["chosen"]):
        chart.ax.plot(one.x, one[value], **one.look(label="", mec="white", ms=5))
        threshold = f"threshold {one['threshold'].iloc[0]:g}"
        chart.note(f"Marks: {threshold}", f"The marks are at the {threshold}.")
    chart.ax.plot((0, 1), chance, "--", **GUIDE)
    chart.note("Dashed: chance", "The dashed line is a predictor that guesses.")
    chart.ax.set(xlim=(-0.02, 1.02), xlabel=x_label)
    scales.percent(chart.ax.xaxis)
    scales.share_y(chart.ax, y_label)
    chart.ax.grid(True)
    return chart.finish()
