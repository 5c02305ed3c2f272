"""One worker's training loop. It depends on a `WorkerGroup` and a `MemoryLink`, but not on Ray."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from footage.io.arrays import add_prefix, pack_arrays, select_prefix, unpack_arrays
from semnet.distributed import SINGLE_WORKER, WorkerGroup
from semnet.embedder import Embedder, to_arrays, to_tensors
from semnet.examples import TrainingShard
from semnet.history import Epoch, find_best_epoch, find_min_loss_epoch
from semnet.objectives import Objective, TargetObjective, Task, TextObjective
from semnet.replica import MemoryLink, Replica
from semnet.slots import Slots


class Trainer:
    """Trains one model. Every worker creates a `Trainer`, and calls the same methods in the same order.

    Args:
        task: The architecture, hyperparameters and examples.
        group: This worker's rank among all workers.
        link: The client of the shared memory. Several workers need one if the model has a memory.
        device: The torch device to train on.
        checkpoint: A result of `serialize_checkpoint` to resume from.

    Raises:
        ValueError: If a batch has fewer videos than `group.size`, or a required `link` is missing.
    """

    def __init__(
        self,
        task: Task,
        *,
        group: WorkerGroup = SINGLE_WORKER,
        link: MemoryLink | None = None,
        device: torch.device | str = "cpu",
        checkpoint: bytes | None = None,
    ) -> None:
        self.task, self._group = task, group
        recipe = task.recipe
        self._bfloat16 = recipe.bfloat16 and _has_bfloat16(torch.device(device))
        self._shard = TrainingShard(task.examples, task.training, recipe.batch_size, recipe.seed, group)

        torch.manual_seed(recipe.seed)
        self.model = Embedder(task.architecture, task.word_vectors).to(device)
        self._objective: Objective
        if task.targets:
            self._objective = TargetObjective(task, self.model, group)
        else:
            self._objective = TextObjective(task, self.model, group, self._bfloat16)
        parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(parameters, self._objective.learning_rate, fused=True)
        self.step_count = 0
        self.history: list[Epoch] = []
        self._initial_losses = np.empty(0)  # of each validation row, at epoch 0
        self.best_weights: dict[str, np.ndarray] = {}  # the best epoch's state, including its memory
        memory = self.model.video.memory
        slots = Slots.from_contexts(memory.contexts.cpu().numpy()) if memory else None
        if checkpoint is not None:
            slots = self._restore_checkpoint(checkpoint)
        else:
            self._objective.initialize_weights(self._shard)
        rule = recipe.write_rule or ("owned" if task.architecture.variant == "semnet" else "offset")
        self.replica = Replica(slots, rule, group, link) if slots else None

        # Initial weights are already equal, and a broadcast would overwrite each memory replica.
        options: Any = {"broadcast_buffers": False, "gradient_as_bucket_view": True, "init_sync": False}
        self._ddp_model = DistributedDataParallel(self.model, **options) if group.size > 1 else self.model
        if not self.history:
            self._end_epoch(None)

    @property
    def is_done(self) -> bool:
        epoch_count = len(self.history) - 1
        stale_count = epoch_count - find_min_loss_epoch(self.history)
        return epoch_count >= self.task.recipe.epochs or stale_count >= self._objective.patience

    def fit(self) -> Embedder:
        """Train until the epoch limit or early stopping, and return the best model, in float64 on the CPU."""
        while not self.is_done:
            self.train_epoch()
        return Embedder.from_state_dict(self.task.architecture, self.best_weights)

    def train_epoch(self) -> None:
        losses = [self.train_step() for _ in range(self._shard.steps_per_epoch)]
        self._end_epoch(float(torch.stack(losses).mean()))

    def train_step(self) -> Tensor:
        """Take one optimizer step on a global batch, and return its loss."""
        recipe, group = self.task.recipe, self._group
        random = np.random.default_rng([recipe.seed, 2, self.step_count, group.rank])
        torch.manual_seed(random.integers(2**62))  # for dropout, so that a checkpoint needs no random state
        batch = self._shard.sample_batch(self.step_count, self.task.architecture)
        inputs = (sequences.to(self.model.video.norm.mean) for sequences in (batch.segments, batch.texts))
        self.model.train()
        encoding, texts = self._ddp_model(*inputs, group, self._bfloat16)
        loss = self._objective.compute_loss(encoding, texts, batch.rows)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        if self.replica:
            contexts = encoding.memory_read.context.detach().cpu().numpy()
            weights = self._objective.get_write_weights(batch.rows[group.local_slice])
            indices = np.argsort(random.exponential(size=len(weights)) / weights)[: recipe.writes]
            self.replica.write_contexts(self.step_count, contexts[indices], random)
            self._load_replica()
        self.step_count += 1
        return loss.detach()

    def serialize_checkpoint(self) -> bytes:
        """Return the state needed to resume with any number of workers. Call it between epochs."""
        arrays = add_prefix("model", to_arrays(self.model.state_dict()))
        arrays |= add_prefix("best", self.best_weights)
        for index, state in self._optimizer.state_dict()["state"].items():
            arrays |= add_prefix(f"optimiser.{index}", to_arrays(state))
        if self.replica:
            arrays |= add_prefix("slots", vars(self.replica.slots))
        arrays["first_losses"] = self._initial_losses
        return pack_arrays(arrays, steps=self.step_count, history=self.history)

    def _restore_checkpoint(self, checkpoint: bytes) -> Slots | None:
        arrays, metadata = unpack_arrays(checkpoint)
        self.step_count = metadata["steps"]
        self.history = [Epoch(*epoch) for epoch in metadata["history"]]
        self.model.load_state_dict(to_tensors(select_prefix("model", arrays)))
        self.best_weights = select_prefix("best", arrays)
        self._initial_losses = arrays["first_losses"]
        state_dict = self._optimizer.state_dict()
        states = {i: select_prefix(f"optimiser.{i}", arrays) for i in state_dict["param_groups"][0]["params"]}
        state_dict["state"] = {index: to_tensors(state) for index, state in states.items() if state}
        self._optimizer.load_state_dict(state_dict)
        return Slots(**select_prefix("slots", arrays)).copy() if self.model.video.memory else None

    def _end_epoch(self, training_loss: float | None) -> None:
        if self.replica:
            self.replica.synchronize_slots()
            self._load_replica()
        row_losses = self._objective.compute_validation_losses()
        if not self.history:
            self._initial_losses = row_losses
        is_eligible = not self.history or self._objective.is_eligible(self._initial_losses - row_losses)
        epoch = Epoch(training_loss, round(float(row_losses.mean()), 3), is_eligible)
        self.history.append(self._group.broadcast(epoch))  # different processors may round differently
        if find_best_epoch(self.history) == len(self.history) - 1:
            self.best_weights = to_arrays(self.model.state_dict())

    def _load_replica(self) -> None:
        assert self.replica and self.model.video.memory
        self.model.video.memory.contexts.copy_(torch.from_numpy(self.replica.slots.contexts))


def _has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can disable it
    return uses_avx512 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
