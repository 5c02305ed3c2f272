"""The collective operations of training. A single worker needs no process group."""

from dataclasses import dataclass

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's `rank` among `size` workers. It owns every `size`-th item of a sharded list."""

    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def local_slice(self) -> slice:
        return slice(self.rank, None, self.size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all workers in place, and return it."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, local_rows: Tensor, row_count: int) -> Tensor:
        """Return all `row_count` rows, interleaved from each worker's `local_rows`.

        Every worker then computes the same loss, so the gradient of its local rows is complete without
        communication. It is scaled by `size`, because DDP averages gradients that should be summed.
        """
        if self.size == 1:
            return local_rows
        rows = local_rows.new_zeros(row_count, *local_rows.shape[1:])
        rows[self.local_slice] = local_rows.detach()
        self.all_reduce(rows)
        rows[self.local_slice] += (local_rows - local_rows.detach()) * self.size
        return rows

    def broadcast[T](self, value: T) -> T:
        """Return the leader's `value`, blocking until the leader has called."""
        objects = [value]
        if self.size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]


SINGLE_WORKER = WorkerGroup()
