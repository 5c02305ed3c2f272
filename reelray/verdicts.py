"""Describe metrics and predictions in plain sentences."""

from collections.abc import Mapping, Sequence

from reelray.metrics import MetricResult

MIN_WIN_PROBABILITY = 0.8  # for reporting that one video outscores another
_BASELINES = {
    "majority class": "always giving the commonest class",
    "mean frame": "the same model on the mean frame alone",
    "zero-shot": "matching the classes' names without training",
    "median rating": "always giving the median",
    "median score": "always giving the median",
    "mean score": "always giving the mean",
    "untrained, centred": "the backbone without training",
    "chance": "guessing",
}


def format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def describe_metrics(results: Sequence[MetricResult]) -> list[tuple[str, str]]:
    """Return each target's name, and a sentence that compares its main metric with the baseline."""
    by_target: list[dict[str, MetricResult]] = []
    for result in results:
        last = by_target[-1] if by_target else {}
        if result.metric in last or {other.target for other in last.values()} != {result.target}:
            by_target.append({})
        by_target[-1][result.metric] = result
    sentences = [(next(iter(metrics.values())).target, _describe_target(metrics)) for metrics in by_target]
    return [(target, sentence) for target, sentence in sentences if sentence]


def describe_comparison(target: str, first: str, second: str, probability: float) -> str:
    """Describe the `probability` that video `first` has a higher true `target` than `second`."""
    percent = f"{min(probability, 0.99):.0%}"
    if probability >= MIN_WIN_PROBABILITY:
        return f"{first} probably has a higher {target} than {second} ({percent} likely)."
    return f"{first} and {second} are too close to call on {target} ({percent} that the first is higher)."


def _describe_target(metrics: Mapping[str, MetricResult]) -> str:
    if error := metrics.get("MAE"):
        mae, spearman = format_number(error.value), format_number(metrics["Spearman"].value)
        summary = f"Predictions are off by {mae} on average and order videos with a Spearman of {spearman}"
        return _append_baseline(summary, error, f"off by {format_number(error.baseline)}")
    if f1 := metrics.get("weighted F1"):
        value = format_number(f1.value)
        summary = f"Its F1 is {value}"
        if accuracy := metrics.get("accuracy"):
            summary = f"It is right for {accuracy.value:.0%} of held-out videos, with an F1 of {value}"
        return _append_baseline(summary, f1, f"F1 {format_number(f1.baseline)}")
    if recall := metrics.get("text-to-video R@1"):
        summary = f"A held-out text finds its own video first {recall.value:.0%} of the time"
        return _append_baseline(summary, recall, f"{recall.baseline or 0:.0%}")
    return ""


def _append_baseline(summary: str, result: MetricResult, baseline_value: str) -> str:
    if result.lead_low is None or result.lead_high is None:
        return f"{summary}."
    baseline = f"{_BASELINES.get(result.baseline_name, result.baseline_name)} ({baseline_value})"
    if result.lead_low <= 0 <= result.lead_high:
        return f"{summary}, which is within chance of {baseline}."
    relation = "beats" if (result.lead_low > 0) != result.lower_is_better else "falls behind"
    return f"{summary}, which {relation} {baseline} by more than chance."
