"""Each of the paper's equations against a slow, literal reference, one video and one step at a time."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from semnet import losses
from semnet.change import LAGS, compute_lagged_distances
from semnet.config import Architecture
from semnet.descriptors import DescriptorLearner
from semnet.memory import Memory
from semnet.model import VideoSemNet
from semnet.normalization import FrameNorm
from semnet.sequences import Sequences
from semnet.temporal import TemporalLayer

LENGTHS = [1, 2, 3, 8, 11]


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


def make_videos(size):
    return [torch.randn(length, size).double() * 3 + 1 for length in LENGTHS]


def perturb_parameters(module):
    """Add noise to the parameters of `module`, since initial values such as 0 or 1 would hide errors."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += torch.randn_like(parameter) * 0.1
    return module.double()


def apply_reference_layer(layer, video):
    sums = []
    for convolution, width in zip(layer.convolutions, layer.widths, strict=True):
        windows = F.pad(video.T, ((width - 1) // 2, width // 2)).unfold(1, width, 1)
        sums.append(torch.einsum("fiw,itw->tf", convolution.weight, windows) + convolution.bias)
    active = F.relu(torch.cat(sums, dim=1))
    if len(video) <= layer.unpooled_steps:
        return active
    return torch.stack([pair.amax(0) for pair in active.split(2)])


def compute_reference_summary(learner, steps):
    r = torch.zeros(len(learner.descriptors)).double()
    for h in steps:
        r = torch.softmax(learner.weight @ torch.cat([h, r]), 0)
    return learner.descriptors.T @ r


def read_reference_memory(memory, s):
    slots = [memory.project.weight @ context for context in memory.contexts]
    context = torch.zeros_like(s)
    for _ in range(memory.read_count):
        query = memory.attend_summary.weight @ s + memory.attend_context.weight @ context
        theta = torch.cat(
            [memory.score.weight @ torch.tanh(query + memory.attend_slot.weight @ m) for m in slots]
        )
        v = slots[theta.softmax(0).argmax()]
        context = torch.tanh(
            memory.update_context.weight @ context
            + memory.update_read.weight @ v
            + memory.update_summary.weight @ s
        )
    return v, context


@pytest.mark.parametrize(
    ("widths", "unpooled", "lengths"), [((1, 3, 5, 7), 1, [1, 1, 2, 4, 6]), ((2, 4), 8, [1, 2, 3, 8, 6])]
)
def test_normalized_convolution_and_its_gradients(widths, unpooled, lengths):
    norm = perturb_parameters(FrameNorm(6))
    layer, clips = perturb_parameters(TemporalLayer(6, 8, widths, unpooled)), make_videos(6)
    actual = layer(norm(Sequences.from_arrays(clips)), norm)
    normalized = F.batch_norm(torch.cat(clips), None, None, norm.scale, norm.shift, training=True)
    expected = torch.cat([apply_reference_layer(layer, video) for video in normalized.split(LENGTHS)])

    assert actual.lengths.tolist() == lengths
    assert_close(actual.values, expected)
    parameters = [*norm.parameters(), *layer.parameters()]
    gradients = [
        torch.autograd.grad(values.square().sum(), parameters) for values in (actual.values, expected)
    ]
    assert all(gradient.any() for gradient in gradients[0])
    assert_close(*gradients)


def test_saved_kernels_have_a_row_for_each_width_tap_and_filter():
    layer, weight = TemporalLayer(2, 4, (1, 3)), torch.arange(16.0).view(8, 2)
    layer.load_state_dict({"weight": weight, "bias": torch.arange(4.0)})
    assert layer.convolutions[1].weight[1, 0].tolist() == [6, 10, 14]
    assert torch.equal(layer.state_dict()["weight"], weight)


def test_inference_uses_the_average_statistics_of_training():
    norm, batches = FrameNorm(3), torch.randn(4, 50, 3) * 0.01 + 7
    for batch in batches:
        norm(Sequences.from_arrays([batch]))
    mean, variance = batches.mean((0, 1)), batches.double().var(1, correction=0).mean(0).float()
    expected = (batches[0] - mean) / (variance + 1e-5).sqrt()
    assert_close(norm.eval()(Sequences.from_arrays(batches[:1])).values, expected, atol=1e-3, rtol=1e-3)


def test_distances_to_lagged_frames():
    clips = make_videos(6)
    expected = []
    for video in clips:
        for step in range(len(video)):
            lagged = [min(max(step + lag, 0), len(video) - 1) for lag in LAGS]
            neighbor = 1 if step == 0 else step - 1
            lagged = [index if index != step else min(neighbor, len(video) - 1) for index in lagged]
            expected.append((video[lagged] - video[step]).square().mean(dim=1).sqrt())
    assert_close(compute_lagged_distances(Sequences.from_arrays(clips)), torch.stack(expected))


def test_descriptor_recurrence():
    learner, clips = perturb_parameters(DescriptorLearner(6, 5)), make_videos(6)
    summaries, weights = learner(Sequences.from_arrays(clips))
    assert_close(summaries, torch.stack([compute_reference_summary(learner, video) for video in clips]))
    assert_close(weights.values.sum(1), torch.ones(sum(LENGTHS)).double())


@pytest.mark.parametrize("training", [False, True])
def test_memory_read_is_hard_and_does_not_modify_the_memory(training):
    memory, summaries = perturb_parameters(Memory(8, 20, 3, 6)).train(training), torch.randn(12, 8).double()
    initial_contexts = memory.contexts.clone()
    memory_read = memory(summaries)
    vectors, contexts = zip(*(read_reference_memory(memory, s) for s in summaries), strict=True)
    assert len(memory_read.slots.unique()) > 2
    assert_close((memory_read.vector, memory_read.context), (torch.stack(vectors), torch.stack(contexts)))
    assert torch.equal(memory.contexts, initial_contexts)


@pytest.mark.parametrize("variant", ["ssm", "slm", "paper"])
def test_whole_model(variant):
    architecture = Architecture(6, variant, size=8, descriptors=5, memory_slots=20, frames_per_segment=1)
    model, clips = perturb_parameters(VideoSemNet(architecture)), make_videos(6)
    model.norm(Sequences.from_arrays(clips))

    def embed_reference(video):
        steps = F.batch_norm(video, model.norm.mean, model.norm.variance, model.norm.scale, model.norm.shift)
        if variant == "ssm":
            return model.combine.weight @ steps.mean(0)
        for layer in model.temporal:
            steps = apply_reference_layer(layer, steps)
        s = compute_reference_summary(model.learner, steps)
        combined = torch.cat([s, read_reference_memory(model.memory, s)[0]]) if variant == "paper" else s
        return torch.tanh(model.combine.weight @ combined)

    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True, padding_value=99.0)
    assert_close(
        model.eval()(padded.numpy(), LENGTHS), F.normalize(torch.stack([embed_reference(v) for v in clips]))
    )


def test_losses_exclude_pairs_that_share_a_group_or_a_text():
    similarity = torch.rand(5, 5).double()
    negative = losses.compute_negative_mask(torch.tensor([0, 0, 1, 2, 3]), torch.tensor([0, 1, 2, 3, 3]))
    negatives = [[2, 3, 4], [2, 3, 4], [0, 1, 3, 4], [0, 1, 2], [0, 1, 2]]

    hinges = [max(0, similarity[i, j] - similarity[i, i] + 0.2) for i in range(5) for j in negatives[i]]
    assert_close(losses.triplet_loss(similarity, negative, 0.2), sum(hinges) / len(hinges))
    entropies = [
        -(scores[i, [i, *negatives[i]]] / 0.1).log_softmax(0)[0]
        for scores in (similarity, similarity.T)
        for i in range(5)
    ]
    assert_close(losses.info_nce_loss(similarity, negative, 0.1).mean(), sum(entropies) / len(entropies))


def test_a_batch_without_negatives_has_no_loss():
    similarity, negative = torch.rand(3, 3), torch.zeros(3, 3, dtype=torch.bool)
    assert (
        losses.triplet_loss(similarity, negative, 0.2)
        == losses.info_nce_loss(similarity, negative, 0.1).mean()
        == 0
    )
