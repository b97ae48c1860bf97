"""all-MiniLM-L6-v2 on this machine's processor. It needs the `embeddings` extra."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer, Truncation

from piecework_adapters.llm.interfaces import ModelUnavailable

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_TOKENIZER = "tokenizer.json"
_WEIGHTS = "onnx/model.onnx"
#: Where the model's makers cut a text.
_TOKENS = 256
_EMBEDDED_CHARS = 2_000


class LocalEmbedder:
    name = "local/all-MiniLM-L6-v2"

    def __init__(self, folder: str | None) -> None:
        """Reads the model from `folder`, or else from Hugging Face's cache, downloading it once."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._tokenizer = Tokenizer.from_file(_file(folder, _TOKENIZER)).compile()
            self._session = onnxruntime.InferenceSession(
                _file(folder, _WEIGHTS), options, providers=["CPUExecutionProvider"]
            )
        # The three libraries' errors share no narrower root.
        except Exception as fault:
            raise ModelUnavailable(
                f"{_TOKENIZER} and {_WEIGHTS} of {_REPOSITORY} could not be loaded from "
                f"{folder or 'Hugging Face'} ({type(fault).__name__})."
            ) from None

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One text at a time wastes nothing on padding, and lets a query in between two notes.
        return [await asyncio.to_thread(self._embed_one, text) for text in texts]

    def _embed_one(self, text: str) -> list[float]:
        tokens = self._tokenizer.encode(
            text[:_EMBEDDED_CHARS], padding=None, truncation=Truncation(_TOKENS)
        )
        ids = np.array([tokens.ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        vector: list[float] = (mean / np.linalg.norm(mean)).tolist()
        return vector


def _file(folder: str | None, name: str) -> str:
    if folder:
        return str(Path(folder, name))
    cached = try_to_load_from_cache(_REPOSITORY, name)
    return cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name)
