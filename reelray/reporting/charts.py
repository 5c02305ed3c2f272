"""Charts in the report's style, as images that need no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

BLUE, ORANGE, GRAY = "#2563a8", "#d9731a", "#8a93a0"
_MAX_CLASSES = 25
_MAX_POINTS = 3000
_STYLE = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, "#2e8b57", "#9153a8", "#c23b4b", "#1b9aaa", GRAY]),
    "axes.edgecolor": GRAY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, so every writing system renders
    "svg.hashsalt": "reelray",
    "text.parse_math": False,  # class names may contain dollar signs
}


def render_chart(
    draw: Callable[[Axes], object], alt: str, *, size: tuple[float, float] = (4.6, 3.2)
) -> Markup:
    """Return an <img> of what `draw` plots on one Axes. `size` is in inches; labels must be plain text."""
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(image, format="svg", dpi=144, metadata={"Date": None})
    encoded = base64.b64encode(image.getvalue()).decode()
    return Markup('<img class="chart" alt="{}" src="data:image/svg+xml;base64,{}">').format(alt, encoded)


def plot_confusion(name: str, details: Mapping[str, Any]) -> Markup:
    """Plot the confusion matrix in `details`, for its most frequent classes."""
    matrix = np.array(details["confusion"])
    indices = np.sort(np.argsort(-matrix.sum(axis=1), kind="stable")[:_MAX_CLASSES])
    counts = matrix[np.ix_(indices, indices)]
    fractions = counts / np.maximum(matrix.sum(axis=1)[indices, None], 1)
    names = [details["classes"][index]["class"][:20] for index in indices]

    def draw(axes: Axes) -> None:
        edges = np.arange(len(names) + 1) - 0.5
        axes.pcolormesh(edges, edges, fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.55 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color, size=7.5)
        rotation: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names)), names, **rotation if max(map(len, names)) > 3 else {})
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="True", aspect="equal", ylim=(len(names) - 0.5, -0.5))

    side = 2.4 + 0.17 * len(names)
    return render_chart(draw, f"Confusion matrix of {name}", size=(side, side))


def plot_losses(curves: Sequence[Any], best_epochs: Sequence[int]) -> list[Markup]:
    """Plot each run's training and validation loss. The last run is the saved model's."""

    def draw(column: int, title: str, axes: Axes) -> None:
        for curve, best in zip(curves, best_epochs, strict=True):
            color, width = (BLUE, 2) if curve is curves[-1] else (GRAY, 1)
            losses = np.array(curve, dtype=float)[:, column]
            axes.plot(losses, color=color, linewidth=width, marker="o", markevery=[best])
        axes.set(xlabel="Epoch", ylabel=title)
        axes.locator_params(axis="x", integer=True)

    titles = enumerate(("Training loss", "Validation loss"))
    return [
        render_chart(partial(draw, column, title), f"{title} by epoch", size=(4.6, 2.6))
        for column, title in titles
    ]


def plot_score(
    details: Mapping[str, Any], held_out: pd.DataFrame, grid: pd.DataFrame, is_skewed: bool
) -> dict[str, Markup]:
    """Return a score's charts by name. `details` is its entry in metrics.json."""
    members = [row for row in details["models"] if row["chosen"]]
    plots = {
        "scatter": render_chart(partial(_draw_scatter, held_out, is_skewed), "Predicted against true scores"),
        "weights": render_chart(partial(_draw_weights, members), "The weight of each feature"),
        "curves": render_chart(partial(_draw_paths, grid, members), "Regularisation curves", size=(8, 3.2)),
    }
    for sign in ("positive", "negative"):
        if terms := details[f"{sign}_terms"][::-1]:
            size = 4.6, 0.7 + 0.2 * len(terms)
            plots[sign] = render_chart(
                partial(_draw_terms, terms), f"The most {sign} caption terms", size=size
            )
    return plots


def _draw_scatter(held_out: pd.DataFrame, is_skewed: bool, axes: Axes) -> None:
    sample = held_out.iloc[:: 1 + len(held_out) // _MAX_POINTS]
    size, alpha = (18, 0.7) if len(sample) < 200 else (8, 0.4)
    axes.scatter(sample["score"], sample["predicted"], s=size, alpha=alpha, lw=0, rasterized=True)
    scores = held_out["score"]
    limits = scores.min(), scores.max()
    axes.plot(limits, limits, color=GRAY, lw=1, ls="--")
    if is_skewed and limits[0] >= 0 and scores.median() < limits[1] / 10:
        for set_scale, axis in ((axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis)):
            set_scale("symlog", linthresh=scores[scores > 0].min())
            axis.set_major_formatter("{x:g}")
    axes.set(xlabel="True score", ylabel="Predicted, held out")


def _draw_weights(members: list[dict[str, Any]], axes: Axes) -> None:
    members = sorted(members, key=lambda row: row["weight"])
    bars = axes.barh([row["feature"] for row in members], [row["weight"] for row in members], height=0.6)
    axes.bar_label(bars, fmt="%g", padding=3)
    margin = max(5 - len(members), 0) / 2
    axes.set(
        xlabel="Weight in the prediction", xlim=(0, 1.08), ylim=(-0.6 - margin, len(members) - 0.4 + margin)
    )


def _draw_paths(grid: pd.DataFrame, members: list[dict[str, Any]], axes: Axes) -> None:
    """Alphas are relative to the chosen one, since each model has its own scale."""
    paths = grid.groupby(["feature", "model", "settings"])
    for row in members:
        path = paths.get_group((row["feature"], row["model"], row["settings"]))
        label = f"{row['feature']}: {row['model']}"
        (line,) = axes.plot(path["alpha"] / row["alpha"], path["spearman"], marker=".", label=label)
        axes.plot(1, row["tuning_spearman"], "o", color=line.get_color())
    axes.set(
        xscale="log", xlabel="Regularisation, as a multiple of the chosen one", ylabel="Spearman in tuning"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))


def _draw_terms(terms: list[dict[str, Any]], axes: Axes) -> None:
    color = BLUE if terms[0]["weight"] > 0 else ORANGE
    axes.barh([row["term"][:40] for row in terms], [row["weight"] for row in terms], color=color)
    axes.locator_params(axis="x", nbins=4)
    axes.set(xlabel="Change in the score for each use", ylim=(-0.6, len(terms) - 0.4))
