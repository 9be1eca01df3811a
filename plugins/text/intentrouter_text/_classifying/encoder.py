"""A sentence-embedding model in ONNX form, from a folder or from the Hugging Face Hub."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import TextError
from .hub import OR_DO_WITHOUT, find_model

MAX_TOKENS = 128

# An English model has a few hundred Greek or Chinese tokens, and a multilingual one thousands.
_TOKENS_OF_A_KNOWN_SCRIPT = 700
_TOKENS_SAMPLED = 10_000


class Encoder:
    def __init__(self, model: str | os.PathLike[str]) -> None:
        # onnxruntime reports its use unless it finds this as it is first imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime  # type: ignore[import-untyped]
            import tokenizers

            tokenizer_file, weights_file = find_model(model)
        except ImportError as error:
            raise TextError(
                f"The model needs a package that is missing or too old ({error}). "
                f"Run: pip install 'intentrouter-text[model]'. {OR_DO_WITHOUT}"
            ) from error
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests bring their own, and a pool survives no fork
        try:
            self._tokenizer = _load_tokenizer(tokenizers, tokenizer_file)
            self._session = onnxruntime.InferenceSession(
                weights_file, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = [each.name for each in self._session.get_inputs()]
            self._special_ids = self._tokenizer.encode("").ids
            self._scripts = _known_scripts(self._tokenizer)
            self.embed("a trial")
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise TextError(
                f"The model in {weights_file.parent} cannot be run ({error}). If a file is "
                "damaged, fetch it again. The model must give one vector for each token."
            ) from error

    def embed(self, text: str) -> NDArray[np.float32]:
        """The mean of the tokens' vectors, at unit length. All zeros if the model cannot read it.

        It takes one text at a time, since a quantised model's vectors vary with the batch.
        """
        token_ids = self._tokenizer.encode(text).ids
        total: NDArray[np.float32] = self._run(token_ids).sum(axis=0)
        # Every unknown word or emoji is the same token, so all such texts would seem alike.
        has_a_word = any(map(str.isalnum, self._tokenizer.decode(token_ids)))
        if not has_a_word or not self._knows_the_script(text):
            return np.zeros_like(total)
        return total / np.linalg.norm(total)

    def embed_words(self, words: Sequence[str]) -> NDArray[np.float32]:
        """For each word, how its vector differs from the sentence's, at unit length.

        tokenizers 1.0 does not say where a token comes from, so each word is encoded apart.
        """
        opening, closing = self._special_ids[:1], self._special_ids[1:]
        pieces = [self._tokenizer.encode(word, add_special_tokens=False).ids for word in words]
        owners = [at for at, ids in enumerate(pieces) for _ in ids][:MAX_TOKENS]
        token_ids = [each for ids in pieces for each in ids][:MAX_TOKENS] or [0]
        tokens = self._run([*opening, *token_ids, *closing])
        vectors = np.zeros((len(words), tokens.shape[1]), np.float32)
        np.add.at(vectors, owners, (tokens - tokens.mean(axis=0))[len(opening) :][: len(owners)])
        lengths: NDArray[np.float32] = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.maximum(lengths, 1e-6)
        return vectors

    def _knows_the_script(self, text: str) -> bool:
        """Of at least half of the letters."""
        known = [_script(each) in self._scripts for each in text if each.isalpha()]
        return 2 * sum(known) >= len(known)

    def _run(self, token_ids: Sequence[int]) -> NDArray[np.float32]:
        """A vector for each token."""
        ids = np.array([token_ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        tokens = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        vectors: NDArray[np.float32] = np.einsum("btd->td", tokens, dtype=np.float32)
        return vectors


def _known_scripts(tokenizer: Any) -> set[str]:
    """The vocabulary's main script, and each other that it has many tokens of."""
    size = tokenizer.get_vocab_size()
    step = max(size // _TOKENS_SAMPLED, 1)
    tokens = (tokenizer.decode([token_id]) for token_id in range(0, size, step))
    initials = (next(filter(str.isalpha, token), None) for token in tokens)
    counts = Counter(_script(letter) for letter in initials if letter)
    enough = min(_TOKENS_OF_A_KNOWN_SCRIPT / step, max(counts.values(), default=0))
    return {script for script, count in counts.items() if count >= enough}


def _script(letter: str) -> str:
    script = unicodedata.name(letter, "").partition(" ")[0]
    return "HIRAGANA" if script.startswith("KATAKANA") else script  # Japanese uses both


def _load_tokenizer(tokenizers: Any, file: Path) -> Any:
    """Version 1.0 has a new API, and other libraries of the host's may need an older one."""
    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    if hasattr(tokenizer, "compile"):
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MAX_TOKENS)
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer
