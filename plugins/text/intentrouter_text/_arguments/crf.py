"""A linear-chain conditional random field, which gives each word of a sentence a tag.

Tag 0 is for a word outside any value. Tag 2n + 1 begins a value of slot n, and 2n + 2 continues it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .lbfgs import Array, minimise

# Tuned on the validation split of Snips.
_FEATURE_WEIGHT = 0.35
_SHARED_WEIGHT = 2.0
_TRANSITION_WEIGHT = 0.5
_L2 = 0.0015
_ROUNDS = 60
_AGAINST_OUTSIDE = 0.5  # with few examples, too many words seem to be outside


class Sentence(NamedTuple):
    vectors: Array  # a row for each word
    features: list[list[str]]  # equally many for each word


class Crf:
    def __init__(
        self, sentences: Sequence[Sentence], tags: Sequence[Sequence[int]], slots: int
    ) -> None:
        features = [word for sentence in sentences for word in sentence.features]
        known = sorted({feature for word in features for feature in word})
        self._rows = {feature: row for row, feature in enumerate(known, 1)}  # 0 is for all others
        vectors = np.concatenate([sentence.vectors for sentence in sentences])
        training = _Training(vectors, self._rows_of(features), tags, slots)
        self._weights = training.weights(minimise(training.loss, training.size, _ROUNDS))

    def tag(self, sentence: Sentence) -> tuple[list[int], Array]:
        """The best tags, and by how much each beats its word's being outside."""
        scores = self._weights.scores(sentence.vectors, self._rows_of(sentence.features))
        scores[:, 0] -= _AGAINST_OUTSIDE
        tags = _best_path(scores, self._weights.transitions)
        return tags, scores[np.arange(len(tags)), tags] - scores[:, 0]

    def _rows_of(self, features: list[list[str]]) -> NDArray[np.intp]:
        return np.array([[self._rows.get(each, 0) for each in word] for word in features])


class _Weights(NamedTuple):
    of_vectors: Array
    of_features: Array
    transitions: Array  # from a tag to a tag

    def scores(self, vectors: Array, rows: NDArray[np.intp]) -> Array:
        """For each word and tag."""
        sparse = self.of_features[rows].sum(axis=1)
        scores: Array = vectors @ self.of_vectors + _FEATURE_WEIGHT * sparse
        return scores


class _Training:
    """The examples, with the words of all sentences in one run, and the loss on them."""

    def __init__(
        self, vectors: Array, rows: NDArray[np.intp], tags: Sequence[Sequence[int]], slots: int
    ) -> None:
        self._vectors, self._rows = vectors, rows
        self._sharing = _sharing(slots)
        self._tags = 2 * slots + 1
        self._features = int(rows.max()) + 1
        self.size = (vectors.shape[1] + self._features + self._tags) * self._tags
        lengths = np.array([len(each) for each in tags])
        self._is_word = np.arange(lengths.max()) < lengths[:, None]
        self._right_tags = np.eye(self._tags)[np.concatenate(tags)]
        self._right_transitions = np.zeros((self._tags, self._tags))
        for each in tags:
            np.add.at(self._right_transitions, (list(each[:-1]), list(each[1:])), 1)

    def weights(self, point: Array) -> _Weights:
        table, width = point.reshape(-1, self._tags), self._vectors.shape[1]
        of_words, transitions = table[: -self._tags] @ self._sharing, table[-self._tags :]
        return _Weights(of_words[:width], of_words[width:], _TRANSITION_WEIGHT * transitions)

    def loss(self, point: Array) -> tuple[float, Array]:
        """The negative log-likelihood of the right tags with its penalty, and the gradient."""
        weights = self.weights(point)
        scores = weights.scores(self._vectors, self._rows)
        log_total, tags, transitions = _expectations(scores, weights.transitions, self._is_word)
        right = np.vdot(scores, self._right_tags)
        right += np.vdot(weights.transitions, self._right_transitions)
        errors = (tags - self._right_tags) @ self._sharing
        rows, each_word = self._rows.ravel(), self._rows.shape[1]
        of_features = [np.bincount(rows, column.repeat(each_word)) for column in errors.T]
        gradient = np.concatenate(
            [
                self._vectors.T @ errors,
                _FEATURE_WEIGHT * np.array(of_features).T,
                _TRANSITION_WEIGHT * (transitions - self._right_transitions),
            ]
        )
        loss = log_total - right + _L2 * (point @ point)
        return float(loss), gradient.ravel() + 2 * _L2 * point


def _sharing(slots: int) -> Array:
    """A tag's weights are its own, plus its slot's, plus those of all tags that begin or continue.

    Under an L2 penalty, those three sets of weights equal one set times this symmetric matrix.
    """
    parts = np.zeros((2 * slots + 1, slots + 2))
    for tag in range(1, 2 * slots + 1):
        slot, continues = divmod(tag - 1, 2)
        parts[tag, [slot, slots + continues]] = _SHARED_WEIGHT
    values, axes = np.linalg.eigh(np.eye(len(parts)) + parts @ parts.T)
    root: Array = axes * np.sqrt(values) @ axes.T
    return root


def _expectations(
    scores: Array, transitions: Array, is_word: NDArray[np.bool_]
) -> tuple[float, Array, Array]:
    """Forward and backward through all sentences at once, each padded to the longest.

    It gives the log of the sum over all paths, each word's chance of each tag, and the expected
    count of each transition.
    """
    highest = scores.max(axis=1, keepdims=True)
    odds = np.ones((*is_word.shape, len(transitions)))
    odds[is_word] = np.exp(scores - highest)
    moves, length = np.exp(transitions), is_word.shape[1]
    forward, scales = np.empty_like(odds), np.empty((*is_word.shape, 1))
    for at in range(length):
        reached = odds[:, at] * (forward[:, at - 1] @ moves if at else 1)
        scales[:, at] = reached.sum(axis=1, keepdims=True)
        forward[:, at] = reached / scales[:, at]
    backward, expected_moves = np.ones_like(odds), np.zeros_like(moves)
    for at in range(length - 1, 0, -1):
        live = is_word[:, at]
        ahead = odds[live, at] * backward[live, at] / scales[live, at]
        backward[live, at - 1] = ahead @ moves.T
        expected_moves += forward[live, at - 1].T @ ahead * moves
    log_total = np.log(scales[is_word]).sum() + highest.sum()
    return float(log_total), (forward * backward)[is_word], expected_moves


def _best_path(scores: Array, transitions: Array) -> list[int]:
    """By Viterbi's method. A tag that continues a value can only follow one of its own slot."""
    tags = np.arange(len(transitions))
    slots, continues = (tags - 1) // 2, (tags > 0) & (tags % 2 == 0)
    transitions = np.where(continues & (slots[:, None] != slots), -np.inf, transitions)
    best, came_from = np.where(continues, -np.inf, scores[0]), []
    for word in scores[1:]:
        paths = best[:, None] + transitions
        came_from.append(paths.argmax(axis=0))
        best = paths.max(axis=0) + word
    path = [int(best.argmax())]
    for earlier in reversed(came_from):
        path.append(int(earlier[path[-1]]))
    return path[::-1]
