"""Measure the shared memory on real Ray Train workers: lost writes, slot lifetime and cost per step.

The default write rule should lose no write, and sharing should cost under 10% of a step.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.harness import create_parser, publish_table
from cluster.placement import Placement
from cluster.runs import TrainingRun
from cluster.session import open_ray_session
from cluster.training import train_on_ray
from footage.io.storage import Location
from semnet import Architecture, ArrayExamples, Recipe, Sequences, Task, Trainer
from semnet.distributed import WorkerGroup
from semnet.replica import LAG_STEPS, MemoryLink, PendingWrites, Replica
from semnet.slots import Slots, Writes

SLOT_COUNT = 512
RULES = {"oldest": "no offset", "offset": "the paper's offset", "owned": "the default"}


@dataclass
class RecordingLink:
    """Forward calls to `link`, and record every worker's writes as the actor reports them."""

    link: MemoryLink
    writes: list[Writes] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.link, name)

    def send_writes(self, generation: int, writes: Writes) -> PendingWrites:
        wait_for_writes = self.link.send_writes(generation, writes)
        return lambda: self.writes.extend(received := wait_for_writes()) or received


class NullLink:
    """A link that shares no writes between workers."""

    def reset_memory(self, slots: Slots, workers: int) -> int:
        return 0

    def get_snapshot(self, generation: int) -> Slots:
        contexts = np.random.default_rng(0).uniform(-1, 1, (Architecture.memory_slots, 256))
        return Slots.from_contexts(contexts.astype(np.float32))

    def send_writes(self, generation: int, writes: Writes) -> PendingWrites:
        return list


class Measurement(TrainingRun):
    @property
    def report_file(self) -> Location:
        return self.directory / "report.json"


class RaceRun(Measurement):
    """Count lost writes with workers that synchronize at each step, as under DDP."""

    def train(self, *, group: WorkerGroup, link: MemoryLink, **_: Any) -> Iterator[Any]:
        recipe, recorder, rng = self.task.recipe, RecordingLink(link), np.random.default_rng(group.rank)
        slots = Slots.from_contexts(np.zeros((SLOT_COUNT, 256), np.float32))
        replica = Replica(slots, recipe.write_rule, group, recorder)
        for step in range(recipe.epochs):
            group.all_reduce(torch.zeros(1))
            replica.write_contexts(step, np.ones((recipe.writes, 256), np.float32), rng)
        replica.synchronize_slots()
        last_writes, lost_count, lifetimes = {}, 0, []
        for writes in recorder.writes:
            for slot in writes.slots.tolist():
                if previous := last_writes.get(slot):
                    is_lost = previous.rank != writes.rank and writes.step - previous.step <= LAG_STEPS
                    lost_count += is_lost  # the later writer had not yet received the earlier write
                    lifetimes += [] if is_lost else [writes.step - previous.step]
                last_writes[slot] = writes
        if group.is_leader:
            writes_per_step = group.size * recipe.writes
            lost_fraction = f"{lost_count / (writes_per_step * recipe.epochs):.1%}"
            lifetime = f"{np.median(lifetimes):.0f}" if lifetimes else ""
            labels = f"{group.size} x {recipe.writes}", RULES[recipe.write_rule]
            self.report_file.write_json([*labels, lost_fraction, lifetime, SLOT_COUNT // writes_per_step])
        yield from ()


class CostRun(Measurement):
    """Time training steps alternately with and without sharing, on short clips, where a step is cheapest."""

    def train(self, *, group: WorkerGroup, link: MemoryLink, **_: Any) -> Iterator[Any]:
        trainers = [Trainer(self.task, group=group, link=candidate) for candidate in (link, NullLink())]
        seconds = np.zeros((self.task.recipe.epochs // 10, 2))
        for repeat, index in np.ndindex(seconds.shape):
            start_time = time.perf_counter()
            for _step in range(10):
                trainers[index].train_step()
            seconds[repeat, index] = (time.perf_counter() - start_time) / 10
        shared, unshared = np.median(seconds, axis=0)
        if group.is_leader:
            cells = [f"{shared * 1e3:.1f}", f"{unshared * 1e3:.1f}", f"{1 - unshared / shared:.1%}"]
            self.report_file.write_json(cells)
        yield from ()


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    rows, clips = np.arange(260), Sequences.from_arrays(torch.randn(260, 8, 512))
    examples = ArrayExamples(clips, clips)
    task = Task(Architecture(512, joint=True), Recipe(), examples, rows[:256], rows[256:], rows, rows)
    with open_ray_session(), tempfile.TemporaryDirectory() as scratch:
        directory, race_rows = Location.from_path(scratch), []

        def create_run(run_type: type[Measurement], name: str, steps: int, **options: Any) -> Measurement:
            recipe = Recipe(epochs=10 if quick else steps, **options)
            return run_type(replace(task, recipe=recipe), rows, directory / name)

        cost = create_run(CostRun, "cost", 200)
        for worker_count, write_counts, steps in [(2, [1], 800), (8, [1, 8], 200)][: 1 if quick else 2]:
            runs = [
                create_run(RaceRun, f"{worker_count}-{count}-{rule}", steps, writes=count, write_rule=rule)
                for count, rule in product(write_counts, RULES)
            ]
            placement = Placement.plan_run(worker_count, "cpu", row_count=len(rows), max_workers=worker_count)
            train_on_ray(runs if race_rows else [cost, *runs], directory / f"run-{worker_count}", placement)
            race_rows += [race.report_file.read_json() for race in runs]
        header = ("Workers x writes a step", "Rule", "Writes lost", "Median life, steps", "Ideal life")
        publish_table("semnet-races", header, race_rows, quick=quick)
        header = ("A step of two workers, ms", "Without sharing, ms", "Sharing's part")
        publish_table("semnet-sharing", header, [cost.report_file.read_json()], quick=quick)


if __name__ == "__main__":
    main()
