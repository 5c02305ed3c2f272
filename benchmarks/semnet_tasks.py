"""Run two synthetic tasks over five seeds. The first depends on scene order; the second needs the memory.

On the first, `paper` and `semnet` should reach 0.9 and `ssm` stay under 0.6.
"""

import numpy as np

from benchmarks.harness import create_parser, publish_table
from semnet import Architecture
from tests.support.stories import SMALL_ARCHITECTURE, measure_order_f1, measure_topic_accuracies


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    seeds = range(1 if quick else 5)
    sizes = {name: getattr(Architecture, name) for name in SMALL_ARCHITECTURE}  # the defaults
    results = {
        f"Order of scenes, F1: {variant}": [measure_order_f1(variant, seed, **sizes) for seed in seeds]
        for variant in ("ssm", "slm", "paper", "semnet")[: 1 if quick else None]
    }
    trained, with_noise = np.transpose([measure_topic_accuracies(seed) for seed in seeds])
    results |= {
        "Twenty topics, accuracy: paper": trained,
        "The same, with noise for a memory": with_noise,
        "The loss from that noise": trained - with_noise,
    }
    rows = [
        (name, *(f"{value:.3f}" for value in (np.mean(values), min(values), max(values))))
        for name, values in results.items()
    ]
    publish_table("semnet-tasks", ("Task and model", "Mean", "Lowest", "Highest"), rows, quick=quick)


if __name__ == "__main__":
    main()
