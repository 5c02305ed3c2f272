"""Load the text tower of a model: a module from tokens to vectors, and its tokenizer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
from torch import nn

from footage.encoders.names import ModelSource
from footage.encoders.networks import OpenClipModel, translate_load_errors
from footage.encoders.tokens import CLEANINGS


@dataclass(frozen=True)
class TextTower:
    module: nn.Module
    tokenizer: Any  # a `tokenizers.Tokenizer` if `cleaning` is set, and otherwise open_clip's
    cleaning: str = ""  # one of CLEANINGS, if the tower can run without torch


class PaddedText(nn.Module):
    """Wraps any open_clip text tower: tokens (batch, context) -> (batch, width)."""

    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.clip.encode_text(tokens)


class CausalText(nn.Module):
    """CLIP's text tower on unpadded rows of equal length. Attention is causal, so padding has no effect."""

    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        length = tokens.shape[1]
        states = self.clip.token_embedding(tokens) + self.clip.positional_embedding[:length]
        states = self.clip.transformer(states, attn_mask=self.clip.attn_mask[:length, :length])
        return self.clip.ln_final(states[:, -1]) @ self.clip.text_projection


class MeanOfTokens(nn.Module):
    """A mean-pooled sentence-transformers model, on unpadded rows of equal length."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.model.encoder(self.model.embeddings(tokens))[0]
        return states.mean(dim=1)


def load_sentence_tower(source: ModelSource) -> TextTower:
    from transformers import AutoModel, logging

    logging.disable_progress_bar()
    with translate_load_errors(source):
        repository = source.model.removeprefix("hf-hub:")
        files = ["*.json", "model.safetensors"]
        directory = snapshot_download(repository, revision=source.revision or None, allow_patterns=files)
        model = AutoModel.from_pretrained(directory).eval().requires_grad_(False)
    tokenizer = Tokenizer.from_file(f"{directory}/tokenizer.json")
    tokenizer.no_padding()
    return TextTower(MeanOfTokens(model), tokenizer, "whitespace")


def load_text_tower(clip: OpenClipModel) -> TextTower:
    """Build the text tower of `clip`, and delete its image tower so that it is not exported too."""
    model = clip.model
    del model.visual
    config = clip.text_config
    cleaning = config.get("tokenizer_kwargs", {}).get("clean", "whitespace")
    if "hf_tokenizer_name" in config and "hf_model_name" not in config and cleaning in CLEANINGS:
        path = clip.directory or Path(snapshot_download(config["hf_tokenizer_name"], allow_patterns="*.json"))
        if (path / "tokenizer.json").exists() and set(config.get("tokenizer_kwargs", ())) <= {"clean"}:
            tokenizer = _load_padding_tokenizer(path, config["context_length"])
            return TextTower(PaddedText(model), tokenizer, cleaning)

    tokenizer = open_clip.get_tokenizer(clip.name)
    is_causal = (
        isinstance(model, open_clip.CLIP)
        and model.attn_mask is not None
        and model.text_pool_type == "argmax"
        and isinstance(model.text_projection, nn.Parameter)
        and isinstance(tokenizer, open_clip.SimpleTokenizer)
        and tokenizer.clean_fn is open_clip.tokenizer.get_clean_fn("lower")
    )
    if is_causal:
        return TextTower(CausalText(model), _convert_clip_tokenizer(tokenizer), "lower")
    return TextTower(PaddedText(model), tokenizer)


def _load_padding_tokenizer(directory: Path, length: int) -> Tokenizer:
    """Load the tokenizer in `directory` as `transformers` would, padded and truncated to `length`."""
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    pad = json.loads((directory / "tokenizer_config.json").read_bytes())["pad_token"]
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(pad), pad_token=pad)
    return tokenizer


def _convert_clip_tokenizer(original: Any) -> Tokenizer:
    """Rebuild open_clip's byte-pair encoding in the `tokenizers` library, which loads without torch."""
    tokenizer = Tokenizer(models.BPE(original.encoder, list(original.bpe_ranks), end_of_word_suffix="</w>"))
    words = pre_tokenizers.Split(Regex(original.pat.pattern), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    tokens = [("<start>", original.sot_token_id), ("<end>", original.eot_token_id)]
    tokenizer.post_processor = processors.TemplateProcessing(single="<start> $A <end>", special_tokens=tokens)
    tokenizer.enable_truncation(original.context_length)
    return tokenizer
