"""Lines through a statistic of repeated runs, which seaborn computes and draws."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from trace_lib.plots.chart import Chart


def estimates(
    chart: Chart, value: str, statistic: Callable[[Any], Any] = np.mean, *, ranges: bool = False
) -> None:
    """The `statistic` of the rows at each place, with `ranges` from the least to the greatest."""
    scale = chart.ax.yaxis.get_transform()

    def estimator(scaled: pd.Series) -> Any:
        # On an axis that is already logarithmic, seaborn would average the logarithms. And a mean
        # that rounding puts outside its range would give a bar of negative length.
        estimate = scale.transform(statistic(scale.inverted().transform(scaled.to_numpy())))
        return np.clip(estimate, scaled.min(), scaled.max())

    for one in chart:
        # seaborn would join a line across a place without a value, so each stretch is drawn apart.
        values = one.column(value)
        stretches = one.x.map((values.groupby(one.x).count() == 0).cumsum())
        for number, (_, stretch) in enumerate(values.dropna().groupby(stretches)):
            sns.lineplot(
                x=one.x[stretch.index].to_numpy(float),
                y=stretch.to_numpy(),
                estimator=estimator,
                errorbar=("pi", 100) if ranges else None,
                err_style="bars",
                err_kws={"fmt": "none", "linewidth": 0.8},
                markeredgecolor=one.color,
                legend=False,
                ax=chart.ax,
                **(one.look(label="") if number else one.look()),
            )
