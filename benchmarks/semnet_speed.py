"""Compare an epoch at the paper's size with a plain batched float32 PyTorch loop over the same model.

The target is twice the plain loop's speed. Each time is the minimum of two epochs.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import create_parser, publish_table, time_call
from semnet import Architecture, ArrayExamples, Recipe, Sequences, Task, Trainer, losses
from semnet.descriptors import DescriptorLearner
from semnet.examples import compute_batch_shape
from semnet.memory import Memory
from semnet.plot_encoder import PlotEncoder, tokenize_texts

VIDEO_COUNT, FRAME_COUNT, WIDTH, WORD_COUNT = 1436, 128, 2048, 10_000
ARCHITECTURE = Architecture(
    WIDTH, "paper", frames_per_segment=1, max_segments=FRAME_COUNT, vocabulary_size=WORD_COUNT
)


class PlainModel(nn.Module):
    """Use torch's batch norm, convolutions and pooling, followed by reelray's small modules."""

    def __init__(self, *, affine: bool) -> None:
        super().__init__()
        size, widths = ARCHITECTURE.size, ARCHITECTURE.widths
        filter_count = size // len(widths)
        self.norm = nn.BatchNorm1d(WIDTH, affine=affine)
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.Conv1d(inputs, filter_count, width, padding=width // 2) for width in widths)
            for inputs in (WIDTH, size)
        )
        self.learner = DescriptorLearner(size, ARCHITECTURE.descriptors)
        self.memory = Memory(size, ARCHITECTURE.memory_slots, ARCHITECTURE.reads, ARCHITECTURE.attention_size)
        self.combine = nn.Linear(2 * size, size, bias=False)
        self.plots = PlotEncoder(WORD_COUNT, size)

    def forward(self, videos: Tensor, plots: Sequences) -> Tensor:
        steps = self.norm(videos)
        for layer in self.layers:
            activations = torch.cat([convolution(steps) for convolution in layer], 1).relu()
            steps = F.dropout(F.max_pool1d(activations, 2), ARCHITECTURE.dropout)
        summary, _ = self.learner(Sequences.from_padded(steps.mT, torch.full([len(steps)], steps.shape[2])))
        embedding = self.combine(torch.cat([summary, self.memory(summary).vector], 1)).tanh()
        return F.normalize(embedding) @ F.normalize(self.plots(plots)).T


def generate_inputs(video_count: int) -> tuple[Tensor, Sequences]:
    """Return random frames of shape (video_count, FRAME_COUNT, WIDTH), and tokenized plots."""
    sentences = np.random.default_rng(0).integers(WORD_COUNT, size=(video_count, 10, 20))
    texts = [". ".join(" ".join(map(str, sentence)) for sentence in plot) for plot in sentences]
    plots = tokenize_texts(texts, list(map(str, range(WORD_COUNT))))
    return torch.rand(video_count, FRAME_COUNT, WIDTH), plots


def prepare_plain_epoch(frames: Tensor, plots: Sequences, device: str, affine: bool = True) -> Callable:
    model, videos = PlainModel(affine=affine).to(device), frames.mT.contiguous().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def run_epoch() -> None:
        for rows in torch.randperm(len(videos)).chunk(compute_batch_shape(len(videos), Recipe.batch_size)[0]):
            similarity = model(videos.index_select(0, rows.to(device)), plots.take(rows).to(videos))
            negatives = ~torch.eye(len(rows), dtype=torch.bool, device=device)
            optimizer.zero_grad()
            losses.triplet_loss(similarity, negatives, Recipe.margin).backward()
            optimizer.step()

    return run_epoch


def prepare_reelray_epoch(examples: ArrayExamples, *, bfloat16: bool) -> Callable:
    """Return `Trainer`'s epoch function, which also writes to the memory and validates on four videos."""
    rows = np.arange(len(examples.all_frames))
    task = Task(ARCHITECTURE, Recipe(bfloat16=bfloat16), examples, rows, rows[:4], rows, rows)
    return Trainer(task).train_epoch


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    frames, plots = generate_inputs(8 if quick else VIDEO_COUNT)
    examples = ArrayExamples(Sequences.from_padded(frames, torch.full([len(frames)], FRAME_COUNT)), plots)
    prepare_plain = partial(prepare_plain_epoch, frames, plots, "cpu")
    loops = {
        "plain PyTorch": prepare_plain,
        "plain PyTorch, batch norm without scale and shift": partial(prepare_plain, affine=False),
        "reelray, float32": lambda: prepare_reelray_epoch(examples, bfloat16=False),
        "reelray": lambda: prepare_reelray_epoch(examples, bfloat16=True),
    }
    times = {}
    for name, prepare in loops.items():
        run_epoch = prepare()
        times[name] = min(time_call(run_epoch) for _ in range(2))
    baseline = times["plain PyTorch"]
    rows = [(name, f"{seconds:.1f}", f"{baseline / seconds:.2f}x") for name, seconds in times.items()]
    publish_table("semnet-speed", ("Loop", "Seconds an epoch", "Speed"), rows, quick=quick)


if __name__ == "__main__":
    main()
