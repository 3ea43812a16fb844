"""Learning curves and the Bland-Altman plot, as pictures for a page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

LIMITS_SD = 1.96


def learning_curves(curve: Mapping[str, Sequence[Any]]) -> Markup:
    names = [name for name in curve if name not in ("step", "seconds")]
    scores = [name for name in names if name.startswith("validation_")]
    panels = [panel for panel in ([name for name in names if name not in scores], scores) if panel]
    figure = Figure((4.5 * max(len(panels), 1), 3.2), layout="constrained")
    for index, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(1, len(panels), index, xlabel="step")
        for name in panel:
            values = np.array(curve[name], float)
            known = np.isfinite(values)
            axes.plot(np.array(curve["step"])[known], values[known], ".-", label=name)
        axes.legend()
    return _embedded(figure, "losses and validation scores by step")


def bland_altman(measured: ArrayLike, reference: ArrayLike, title: str, unit: str = "mm") -> Markup:
    """Each difference against the mean of its pair, with the bias and the 95% limits of agreement."""
    ours, theirs = np.asarray(measured, float), np.asarray(reference, float)
    differences = ours - theirs
    figure = Figure((4.8, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel=f"mean of the two ({unit})", ylabel=f"measured - reference ({unit})")
    axes.set_title(title, parse_math=False)
    axes.plot((ours + theirs) / 2, differences, "o")
    bias = float(differences.mean())
    axes.axhline(bias, color="black", label=f"bias {bias:+.2f}")
    if len(differences) > 1:
        spread = LIMITS_SD * differences.std(ddof=1)
        limits = f"limits {bias - spread:+.2f} to {bias + spread:+.2f}"
        axes.axhline(bias - spread, color="grey", linestyle="--", label=limits)
        axes.axhline(bias + spread, color="grey", linestyle="--")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return _embedded(figure, f"Bland-Altman plot of {title}")


def _embedded(figure: Figure, description: str) -> Markup:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    source = base64.b64encode(buffer.getvalue()).decode()
    return Markup('<img src="data:image/svg+xml;base64,{}" alt="{}">').format(source, description)
