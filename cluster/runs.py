"""The training of one SemNet model, with checkpoints and a saved result. This module does not use Ray."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from footage.digest import compute_digest
from footage.io.arrays import add_prefix, pack_arrays, read_cached_arrays, select_prefix, unpack_arrays
from footage.io.storage import Location
from semnet.distributed import SINGLE_WORKER, WorkerGroup
from semnet.history import Epoch
from semnet.objectives import Task
from semnet.replica import MemoryLink
from semnet.sequences import Sequences
from semnet.training import Trainer

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class TrainedEmbedding:
    weights: dict[str, np.ndarray]  # of the best epoch; empty unless the run has `keeps_weights`
    history: list[Epoch]
    videos: np.ndarray  # (rows, size) embeddings or, with targets, (rows, outputs) predictions
    texts: np.ndarray  # (rows, size), zero where there is no text; (rows, 0) with targets


@dataclass(frozen=True)
class TrainingRun:
    task: Task
    has_text: np.ndarray  # (rows,) bool
    directory: Location  # exclusive to this task, which resumes from any checkpoint or result in it
    keeps_weights: bool = True

    @property
    def checkpoint_file(self) -> Location:
        return self.directory / "checkpoint-2.safetensors"  # the number changes with the parameter layout

    @property
    def result_file(self) -> Location:
        return self.directory / "result.safetensors"

    def with_settings(self, **changes: Any) -> Self:
        """Return a run with `changes` to its architecture or recipe fields, in a sibling directory."""
        names = changes.keys() & vars(self.task.architecture).keys()
        architecture = replace(self.task.architecture, **{name: changes[name] for name in names})
        recipe = replace(self.task.recipe, **{name: changes[name] for name in changes.keys() - names})
        task = replace(self.task, architecture=architecture, recipe=recipe)
        directory = self.directory.parent / compute_digest(self.directory.name, changes)
        return replace(self, task=task, directory=directory)

    def is_finished(self) -> bool:
        return read_cached_arrays(self.result_file) is not None

    def read_result(self) -> TrainedEmbedding:
        arrays, metadata = unpack_arrays(self.result_file.read_bytes(), self.result_file)
        history = [Epoch(*epoch) for epoch in metadata["history"]]
        return TrainedEmbedding(select_prefix("weights", arrays), history, arrays["videos"], arrays["texts"])

    def train(
        self,
        *,
        group: WorkerGroup = SINGLE_WORKER,
        link: MemoryLink | None = None,
        device: torch.device | str = "cpu",
        checkpoint_seconds: float = 10,
    ) -> Iterator[list[Epoch]]:
        """Train from the last checkpoint, yielding the history after each epoch, then save the result."""
        has_checkpoint = group.is_leader and read_cached_arrays(self.checkpoint_file) is not None
        checkpoint = self.checkpoint_file.read_bytes() if group.broadcast(has_checkpoint) else None
        trainer = Trainer(self.task, group=group, link=link, device=device, checkpoint=checkpoint)
        saved_at = time.monotonic()
        while not trainer.is_done:
            trainer.train_epoch()
            if group.is_leader and time.monotonic() - saved_at >= checkpoint_seconds:
                self.checkpoint_file.write_bytes(trainer.serialize_checkpoint())
                saved_at = time.monotonic()
            yield trainer.history

        model = trainer.fit().to(device)
        rows = np.arange(len(self.has_text))[group.local_slice]
        output_count = self.task.architecture.outputs
        videos = torch.zeros(len(self.has_text), output_count or model.size, device=device)
        texts = torch.zeros(len(self.has_text), 0 if output_count else model.size, device=device)
        embed = model.predict if output_count else model.embed_videos
        _embed_rows(videos, rows, self.task.examples.read_frames, embed)
        group.all_reduce(videos)
        if not output_count:
            _embed_rows(texts, rows[self.has_text[rows]], self.task.examples.read_texts, model.embed_texts)
            group.all_reduce(texts)
        if group.is_leader:
            weights = add_prefix("weights", trainer.best_weights if self.keeps_weights else {})
            tables = {"videos": videos.cpu().numpy(), "texts": texts.cpu().numpy()}
            self.result_file.write_bytes(pack_arrays(weights | tables, history=trainer.history))
            self.checkpoint_file.delete()
            self.directory.delete_partial_files()


def _embed_rows(
    table: Tensor,
    rows: np.ndarray,
    read: Callable[[np.ndarray], Sequences],
    embed: Callable[[Sequences], Tensor],
) -> None:
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = rows[start : start + _CHUNK_ROWS]
        table[chunk] = embed(read(chunk)).to(table.dtype)
