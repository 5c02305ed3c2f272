"""Encode sentences with the text tower of a backbone, or with a sentence-transformers model."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from footage.encoders.backbones import HISTOGRAMS, read_metadata
from footage.encoders.calibration import SENTENCES
from footage.encoders.devices import count_usable_cores, select_local_device
from footage.encoders.engines import Engine, create_torch_engine
from footage.encoders.model_cache import ConversionError, get_converted_model
from footage.encoders.names import DEFAULT_BACKBONE, ModelSource, Precision
from footage.encoders.precision import create_cpu_engine, requires_float32
from footage.encoders.tokens import tokenize_texts
from footage.errors import InputError
from footage.progress import log_message

type Tokenize = Callable[[list[str]], list[list[int]]]

_TOKENS_PER_BATCH = {"cpu": 1024, "mps": 4096, "cuda": 16_384}
_WORDS_PER_SENTENCE = 48  # fits SigLIP's 64 tokens and CLIP's 77
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[MD][rs]\.)(?<!\bMrs\.)(?<!\bSt\.)\s+|\n|(?<=\u3002)"
)


def split_sentences(text: str) -> list[str]:
    """Split `text` at sentence ends and line breaks. A sentence over 48 words is split into chunks."""
    return [
        " ".join(words[start : start + _WORDS_PER_SENTENCE])
        for words in map(str.split, _SENTENCE_END.split(text))
        for start in range(0, len(words), _WORDS_PER_SENTENCE)
    ]


class TextEncoder:
    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        device: str = "auto",
        thread_count: int | None = None,
        precision: Precision = "bfloat16",
    ) -> None:
        """Load the text tower of `backbone`. int8 starts slowly, so it suits many texts and not one query."""
        metadata = None if backbone in HISTOGRAMS else read_metadata(ModelSource.from_name(backbone))
        if metadata is None or not metadata.has_text:
            raise InputError(f"Backbone {backbone!r} has no text encoder. Use an open_clip model.")
        device = select_local_device(device)
        thread_count = thread_count or count_usable_cores()
        self._tokens_per_batch = _TOKENS_PER_BATCH[device]
        source = ModelSource.from_name(metadata.source)
        cleaning = metadata.text_cleaning
        if device == "cpu" and cleaning:
            try:
                self._tokenize, self._engine = _start_openvino(source, cleaning, thread_count, precision)
                return
            except ConversionError as error:
                log_message(str(error))
        self._tokenize, self._engine = _start_torch(source, device, thread_count, precision)

    def encode(
        self, texts: Sequence[str], on_progress: Callable[[int], None] = lambda _: None
    ) -> NDArray[np.float32]:
        """Return unnormalized vectors, (texts, width). Pass sentences: a text is cut to about 64 tokens."""
        index_by_text = {text: i for i, text in enumerate(dict.fromkeys(texts or [""]))}
        text_indices = np.array([index_by_text[text] for text in texts], dtype=np.intp)
        repeat_counts = np.bincount(text_indices, minlength=len(index_by_text))
        tokens = self._tokenize(list(index_by_text))
        rows_by_length = defaultdict(list)
        for i, row in enumerate(tokens):
            rows_by_length[len(row)].append(i)
        encoded_rows, vectors = [], []
        for length, rows in rows_by_length.items():
            batch_size = max(self._tokens_per_batch // length, 1)
            for start in range(0, len(rows), batch_size):
                batch = rows[start : start + batch_size]
                vectors.append(self._engine(np.array([tokens[i] for i in batch], dtype=np.int64)))
                encoded_rows += batch
                on_progress(int(repeat_counts[batch].sum()))
        return np.concatenate(vectors)[np.argsort(encoded_rows)[text_indices]]


def _start_openvino(
    source: ModelSource, cleaning: str, thread_count: int, precision: Precision
) -> tuple[Tokenize, Engine]:
    from tokenizers import Tokenizer

    tokenizer_file = get_converted_model(source, "text").with_name("tokenizer.json")

    def make_batches() -> list[NDArray[np.int64]]:
        rows = tokenize_texts(Tokenizer.from_file(str(tokenizer_file)), cleaning, list(SENTENCES))
        return [np.array([row], dtype=np.int64) for row in rows]

    with ThreadPoolExecutor(1) as pool:  # a large vocabulary takes as long to load as the network
        engine = pool.submit(create_cpu_engine, source, "text", precision, thread_count, make_batches)
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
    return partial(tokenize_texts, tokenizer, cleaning), engine.result().run


def _start_torch(
    source: ModelSource, device: str, thread_count: int, precision: Precision
) -> tuple[Tokenize, Engine]:
    from footage.encoders.networks import load_network
    from footage.encoders.text_towers import load_sentence_tower, load_text_tower

    clip = None if source.output == "sentences" else load_network(source).clip
    tower = load_text_tower(clip) if clip else load_sentence_tower(source)
    half = not requires_float32(source, precision)
    engine = create_torch_engine(tower.module, device, thread_count, half=half)
    return partial(tokenize_texts, tower.tokenizer, tower.cleaning), engine
