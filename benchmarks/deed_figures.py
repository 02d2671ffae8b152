"""The DEED paper's figures, written to `results/`."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.common import RESULTS, Row
from factpatch.models.audit.features.observations import Observations

_COLOURS = {"edited": "#c2410c", "unedited": "#1d4ed8"}


def separation(cells: Mapping[str, tuple[Observations, Observations]]) -> None:
    """Above, hidden states on their LDA axis. Below, the density of the ten largest probabilities' mean.

    The axis is fitted on half of the facts and drawn for the others: with more dimensions than facts,
    LDA separates any labels that it has seen.
    """
    figure = Figure(figsize=(2.4 * len(cells), 4.4), layout="constrained")
    jitter, grid = np.random.default_rng(0), np.linspace(0, 0.11, 200)
    for (name, classes), (above, below) in zip(cells.items(), figure.subplots(2, len(cells)).T, strict=True):
        fitting = [seen.hidden[0::2, -1] for seen in classes]
        labels = [index for index, rows in enumerate(fitting) for _ in rows]
        axis = LinearDiscriminantAnalysis().fit(torch.cat(fitting).numpy(), labels)
        for (label, colour), seen in zip(_COLOURS.items(), classes, strict=True):
            places = axis.transform(seen.hidden[1::2, -1].numpy())[:, 0]
            above.scatter(places, jitter.random(len(places)), s=8, color=colour, label=label)
            density = gaussian_kde(seen.probabilities[:, :10].mean(1).numpy())(grid)
            below.fill_between(grid, density, color=colour, alpha=0.45)
        above.set(title=name.upper(), xlabel="LDA axis", yticks=[])
        below.set(xlabel="mean of the top 10", yticks=[])
    figure.legend(*above.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(RESULTS / "deed-separation.png", dpi=90)


def curves(name: str, rows: Sequence[Row]) -> None:
    """F1 against the rows' third column, a line for each editor."""
    column = list(rows[0])[2]
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for editor in dict.fromkeys(row["editor"] for row in rows):
        own = [row for row in rows if row["editor"] == editor and "F1" in row]
        axes.plot([row[column] for row in own], [row["F1"] for row in own], marker="o", label=editor.upper())
    axes.set(xlabel=column, ylabel="F1")
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(RESULTS / f"deed-{name}.png", dpi=90)
