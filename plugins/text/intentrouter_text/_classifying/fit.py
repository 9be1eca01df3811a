"""Kernel ridge regression from the examples to their intents.

The kernel is two texts' likeness: a blend of their embeddings' squared cosine and the TF-IDF cosine
of their words and character runs. The threshold comes from leaving each example out in turn.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .encoder import Encoder
from .wording import Wording

Floats = NDArray[np.float32]

# Tuned on the validation splits of BANKING77 and CLINC150.
_SHARE_OF_MEANING = 0.8
_RIDGE_WITH_MODEL = 0.1
_RIDGE_WITHOUT_MODEL = 1.0
_SHARE_OF_TOP_SCORE = 0.3
_LOWEST_THRESHOLD = 0.1  # one or two examples of each intent would put it among the noise


class Fit:
    """`targets` has a row for each text, with a 1 for its intent. The last column is out of scope.

    `embedded` holds the vectors of an earlier fit, which are not computed again.
    """

    def __init__(
        self,
        texts: Sequence[str],
        targets: Floats,
        encoder: Encoder | None,
        embedded: Mapping[str, Floats],
    ) -> None:
        self._encoder = encoder
        self._wording = Wording(texts)
        kernel = np.array([self._wording.likeness(text) for text in texts])
        self.embedded: dict[str, Floats] = {}
        self._is_read = np.zeros(len(texts), bool)  # by the model
        if encoder is not None:
            for text in dict.fromkeys(texts):
                self.embedded[text] = embedded[text] if text in embedded else encoder.embed(text)
            self._vectors = np.array([self.embedded[text] for text in texts])
            self._is_read[:] = self._vectors.any(axis=1)
            kernel = self._blend(self._vectors, kernel)
        kernel[np.diag_indices(len(texts))] += np.where(
            self._is_read, _RIDGE_WITH_MODEL, _RIDGE_WITHOUT_MODEL
        )
        inverse = np.linalg.inv(kernel).astype(np.float32, copy=False)
        self._weights: Floats = inverse @ targets
        # What each text would score, had it been left out of the fit.
        self.left_out_scores: Floats = targets - self._weights / inverse.diagonal()[:, None]
        self.threshold = _threshold(self.left_out_scores[:, :-1], targets[:, :-1])

    def likeness(self, text: str) -> Floats:
        """From 0 to 1, for each example."""
        wording = self._wording.likeness(text)
        if self._encoder is None:
            return wording
        likeness: Floats = self._blend(self._encoder.embed(text)[None], wording)[0]
        return likeness

    def scores(self, text: str) -> Floats:
        scores: Floats = self.likeness(text) @ self._weights
        return scores

    def _blend(self, vectors: Floats, wording: Floats) -> Floats:
        """Each vector's likeness to each example. Wording counts in full if neither is read."""
        shares = np.outer(_root_share(vectors.any(axis=1)), _root_share(self._is_read))
        blended: Floats = _SHARE_OF_MEANING * (vectors @ self._vectors.T) ** 2 + shares * wording
        return blended


def _root_share(is_read: ArrayLike) -> Floats:
    """Of wording. The product of two texts' roots keeps the kernel positive definite."""
    return np.where(is_read, (1 - _SHARE_OF_MEANING) ** 0.5, 1).astype(np.float32)


def _threshold(scores: Floats, targets: Floats) -> float:
    """An example's best wrong score is what a text of no known intent would get. Aim above it."""
    in_scope = targets.any(axis=1)
    top = np.median(scores[in_scope].max(axis=1))
    best_wrong = np.median(np.where(targets, 0, scores)[in_scope].max(axis=1))
    between = _SHARE_OF_TOP_SCORE * top + (1 - _SHARE_OF_TOP_SCORE) * best_wrong
    return max(float(between), _LOWEST_THRESHOLD)
