"""The optimized pipeline agrees with each backbone's reference float32 pipeline."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import timm
import torch
import torchvision
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import save_file
from skimage import data

from footage.encoders import model_cache, text
from footage.encoders.backbones import find_backbone
from footage.encoders.engines import create_torch_engine
from footage.encoders.names import SHORT_NAMES, ModelSource
from footage.encoders.networks import load_network
from footage.encoders.preprocessing import Preprocessing
from footage.errors import InputError

PHOTOGRAPHS = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket().swapaxes(0, 1)]
PHOTOGRAPHS.append(data.chelsea()[:97, :65])


def compute_cosines(a, b):
    return torch.cosine_similarity(torch.as_tensor(a), torch.as_tensor(b), dim=-1).numpy()


def encode_with_backbone(name):
    backbone = find_backbone(name)
    batch = np.concatenate([backbone.prepare_frames([photo]) for photo in PHOTOGRAPHS])
    return backbone.start_engine("cpu", 2)(batch)


def encode_with_reference(model, transform):
    with torch.no_grad():
        return model(torch.stack([transform(Image.fromarray(photo)) for photo in PHOTOGRAPHS]))


@pytest.fixture(scope="module")
def clip():
    model, transform = open_clip.create_model_from_pretrained(SHORT_NAMES["clip"])
    return model.eval(), transform


def test_clip_matches_open_clip(clip):
    model, transform = clip
    expected = encode_with_reference(model.encode_image, transform)
    assert compute_cosines(encode_with_backbone("clip"), expected).mean() >= 0.998


def test_siglip_2_matches_open_clip_and_the_tokenizer_of_transformers():
    model, transform = open_clip.create_model_from_pretrained(
        SHORT_NAMES["siglip2"], image_interpolation="bilinear"
    )
    expected = encode_with_reference(model.eval().encode_image, transform)
    assert compute_cosines(encode_with_backbone("siglip2"), expected).mean() >= 0.998
    texts = ["A cat!", "Héllo, wörld's 日本", "R&amp;B  in_1999", "word " * 200]
    directory = snapshot_download(SHORT_NAMES["siglip2"].removeprefix("hf-hub:"), allow_patterns="*.json")
    with torch.no_grad():
        expected = model.encode_text(open_clip.tokenizer.HFTokenizer(directory, 64, clean="lower")(texts))
    assert compute_cosines(text.TextEncoder("siglip2", device="cpu").encode(texts), expected).min() >= 0.998


def test_model_with_a_missing_tokenizer_is_rejected_on_lookup(tmp_path):
    config = open_clip.get_model_config("ViT-S-32-alt")
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "open_clip_model.safetensors")
    config["text_cfg"]["hf_tokenizer_name"] = str(tmp_path / "absent")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    with pytest.raises(InputError, match="Cannot load the backbone"):
        find_backbone(str(tmp_path))


@pytest.mark.parametrize("name", ["resnet50", "densenet121", "inception"])
def test_timm_models_match_timm(name):
    source, _, probabilities = SHORT_NAMES[name].partition("#")
    model = timm.create_model(source, pretrained=True, **{} if probabilities else {"num_classes": 0}).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = encode_with_reference(model, transform)
    expected = expected.softmax(-1) if probabilities else expected
    assert compute_cosines(encode_with_backbone(name), expected).mean() >= 0.998


def test_torch_engine_matches_openvino():
    network = load_network(ModelSource.from_name("resnet50"))
    batch = np.concatenate([network.recipe([photo]) for photo in PHOTOGRAPHS])
    actual = create_torch_engine(network, "cpu", 2)(batch)
    assert compute_cosines(actual, encode_with_backbone("resnet50")).mean() >= 0.998


@pytest.mark.parametrize("name", ["resnet18", "r3d_18"])
def test_torchvision_models_with_seeded_weights(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.manual_seed(0)
    weights = torchvision.models.get_model_weights(name).DEFAULT
    model = torchvision.models.get_model(name).eval()
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub" / "checkpoints" / weights.url.rpartition("/")[2])
    backbone = find_backbone(f"torchvision:{name}")
    frames = [np.roll(data.chelsea(), 9 * i, axis=1) for i in range(backbone.span)]
    inputs, model.fc = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2), torch.nn.Identity()
    with torch.no_grad():
        expected = model(weights.transforms()(inputs if name == "resnet18" else inputs[None]))
    actual = backbone.start_engine("cpu", 2)(backbone.prepare_frames(frames))
    assert compute_cosines(actual, expected).min() >= 0.998


@pytest.mark.parametrize(
    ("mode", "fit"), [("center", "shortest"), ("squash", "squash"), ("border", "longest")]
)
def test_preprocessing_matches_timm(mode, fit):
    transform = timm.data.create_transform(64, crop_pct=0.8, crop_mode=mode, mean=(0, 0, 0), normalize=False)
    for photo in PHOTOGRAPHS:
        expected = transform(Image.fromarray(photo)).permute(1, 2, 0).numpy().astype(int)
        assert np.abs(Preprocessing((64, 64), (80, 80), fit, "bilinear")([photo])[0] - expected).max() <= 1


def test_an_unknown_backbone_is_an_error_and_never_random_weights(tmp_path):
    with pytest.raises(InputError, match="Cannot load the backbone"):
        find_backbone(str(tmp_path))
    with pytest.raises(InputError, match="Cannot load the backbone 'resnet5O'"):
        load_network(ModelSource("resnet5O"))
    with pytest.raises(InputError, match="Cannot load"):
        load_network(ModelSource("open_clip:ViT-B-32"))


def fail_to_convert(*_):
    raise model_cache.ConversionError("OpenVINO could not convert it.")


def test_failed_conversion_is_reported_and_retried(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model_cache.prepare_model(ModelSource(tiny_backbone), "card")
    backbone, warnings = find_backbone(tiny_backbone), []
    batch = backbone.prepare_frames(PHOTOGRAPHS[:1])
    with monkeypatch.context() as patch:
        patch.setattr(model_cache, "prepare_model", fail_to_convert)
        torch_features = backbone.start_engine("cpu", 1, warnings.append)(batch)
    assert warnings == ["OpenVINO could not convert it."]
    openvino_features = backbone.start_engine("cpu", 1, warnings.append)(batch)
    assert compute_cosines(openvino_features, torch_features).min() > 0.998
    assert len(warnings) == len(list(tmp_path.glob("reelray/*/image.xml"))) == 1


def test_an_open_clip_tag_gets_the_activation_that_it_was_trained_with(clip):
    network = load_network(ModelSource("open_clip:ViT-B-32/openai"))
    batch = np.concatenate([network.recipe([photo]) for photo in PHOTOGRAPHS])
    expected = encode_with_reference(clip[0].encode_image, clip[1])
    assert compute_cosines(create_torch_engine(network, "cpu", 2)(batch), expected).min() > 0.9995


def test_clip_layers_are_pooled_from_the_models_own_blocks():
    name = SHORT_NAMES["clip-layers"].partition("#")[0]
    model, transform = open_clip.create_model_from_pretrained(name, image_resize_mode="squash")
    actual = encode_with_backbone("clip-layers")
    outputs = []
    for block in model.visual.transformer.resblocks:
        block.register_forward_hook(lambda _block, _inputs, tokens: outputs.append(tokens))
    encode_with_reference(model.eval().encode_image, transform)
    candidates = [
        part for tokens in outputs for part in (tokens[:, 0], tokens[:, 1:].mean(1), tokens.mean(1))
    ]
    parts = np.split(actual, actual.shape[1] // 768, axis=1)
    closest = [
        max((compute_cosines(part, candidate).mean(), i) for i, candidate in enumerate(candidates))
        for part in parts
    ]
    assert min(closest)[0] > 0.995
    assert len({i for _, i in closest}) == len(parts) > 1


def test_weights_from_the_hub_are_pinned_to_a_revision():
    backbone = find_backbone("clip")
    assert len(backbone.revision) == 40
    assert find_backbone(backbone.pinned_name) == backbone
    with pytest.raises(InputError, match="other weights"):
        replace(backbone, weights="another").start_engine("cpu", 1)


@pytest.mark.parametrize("use_openvino", [True, False])
def test_text_matches_open_clip(clip, use_openvino, monkeypatch):
    if not use_openvino:
        monkeypatch.setattr(text, "get_converted_model", fail_to_convert)
    texts = ["a cat", "Héllo, wörld's 日本!", "", "R&amp;B  in\t1999", "a cat", "It's “quoted”"]
    texts.append("word " * 200)
    with torch.no_grad():
        expected = clip[0].encode_text(open_clip.get_tokenizer(SHORT_NAMES["clip"])(texts))
    assert compute_cosines(text.TextEncoder("clip", device="cpu").encode(texts), expected).min() >= 0.998


def test_sentence_splitting_preserves_all_words():
    plot = "Dr. No meets J. Bond. Why?\nNobody knows " + "and then " * 60
    assert text.split_sentences(plot)[:2] == ["Dr. No meets J. Bond.", "Why?"]
    assert " ".join(text.split_sentences(plot)).split() == plot.split()
    assert max(len(sentence.split()) for sentence in text.split_sentences(plot)) <= 48


def test_backbones_need_neither_pyav_nor_ray():
    script = "import sys; sys.modules.update(av=None, ray=None); from footage.encoders import networks, text"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_signal_is_handled_after_engines_are_destroyed_out_of_order(tiny_backbone):
    program = f"""
import signal
from footage.encoders.backbones import find_backbone

first, second = (find_backbone({tiny_backbone!r}).start_engine("cpu", 1) for _ in range(2))
del first, second
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
signal.raise_signal(signal.SIGUSR1)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "handled\n")
