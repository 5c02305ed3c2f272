"""The paper's Table 1 for the user's own videos, from each variant's metrics as metrics.json holds them."""

from collections.abc import Mapping, Sequence
from typing import Any

from reelray.verdicts import format_number

type VariantMetrics = Mapping[str, Sequence[Mapping[str, Any]]]


def tabulate_variants(variants: VariantMetrics) -> list[list[str]]:
    """Return a header, then a row for each variant."""
    cells = {}
    for name, metrics in variants.items():
        for metric in metrics:
            if metric["metric"] in ("weighted F1", "text-to-video R@1"):
                value, low, high = (format_number(metric[key]) for key in ("value", "low", "high"))
                cells[name, f"{metric['target']} {metric['metric']}"] = f"{value} ({low} to {high})"
    columns = list(dict.fromkeys(column for _, column in cells))
    return [["Model", *columns], *([name, *(cells.get((name, c), "") for c in columns)] for name in variants)]


def format_variant_table(variants: VariantMetrics) -> str:
    rows = tabulate_variants(variants)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    return "\n".join(["The variants compared, with 95% intervals:", *lines])
