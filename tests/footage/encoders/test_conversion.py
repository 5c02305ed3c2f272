"""Networks run in OpenVINO, and a failure to convert one is never a silent slowdown."""

import os
from dataclasses import replace

import pytest

from footage.encoders import devices, model_cache
from footage.encoders.backbones import find_backbone
from footage.encoders.engines import get_int8_isa, read_model
from footage.encoders.names import ModelSource
from footage.encoders.precision import calibrate_int8
from footage.encoders.quantization import quantize_model
from footage.encoders.self_test import check_inference
from footage.errors import ReelrayError

needs_int8 = pytest.mark.skipif(not get_int8_isa(), reason="this CPU has no fast int8")


@needs_int8
def test_the_probe_network_runs_in_int8():
    assert check_inference("cpu") == "int8"


@needs_int8
def test_the_default_recipe_leaves_exactly_the_sensitive_layers_in_float():
    backbone = replace(find_backbone("siglip2"), precision="auto")
    backbone.fill_cpu_cache()
    model = read_model(model_cache.get_converted_model(backbone.source, "image"))
    quantize_model(model, *calibrate_int8(backbone.source, "image", "auto", list), has_vnni=True)
    quantized_count = sum(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
    assert quantized_count == 11 * 4 - 7  # 4 layers in each block but the first, except fc2 in the last 7


def test_a_built_in_backbone_that_cannot_be_converted_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "sitecustomize.py").write_text("import torch.export\ndel torch.export.Dim.DYNAMIC\n")
    with pytest.raises(ReelrayError, match=r"Cannot convert .* with torch .*DYNAMIC.*uv\.lock"):
        check_inference("cpu")


@pytest.mark.parametrize(
    ("name", "expected"), [("siglip2-layers", True), ("r3d", True), ("./weights", False)]
)
def test_only_short_names_are_built_in(name, expected):
    assert ModelSource.from_name(name).is_built_in == expected


@pytest.mark.parametrize("name", ["siglip2", "siglip2-layers", "inception", "resnet18.a1_in1k"])
def test_display_name_is_the_short_name_if_there_is_one(name):
    assert replace(ModelSource.from_name(name), revision="abc").display_name == name


@pytest.mark.parametrize(
    ("quota", "expected"), [("400000 100000", 4), ("50000 100000", 1), ("max 100000", 96)]
)
def test_the_core_count_obeys_a_container_quota(quota, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 96)
    monkeypatch.setattr(devices, "CPU_QUOTA_FILE", tmp_path / "cpu.max")
    devices.CPU_QUOTA_FILE.write_text(f"{quota}\n")
    assert devices.count_usable_cores() == expected


def test_unwritable_cache_is_reported(tiny_backbone, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(ReelrayError, match=r"Cannot write to the model cache .* Set XDG_CACHE_HOME"):
        find_backbone(tiny_backbone)
