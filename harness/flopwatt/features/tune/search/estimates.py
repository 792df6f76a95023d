"""What the short trials say of every setting, tried or not.

Scores are taken as a Gaussian process over the axes. Each block of trials has a level of its own,
so only differences within a block count. These estimates steer the search, and are never reported.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from flopwatt.features.tune.search.axes import Array, Axes

# Scores by place. None is a setting that failed, or missed a limit.
Block = Mapping[int, float | None]

# An estimate this many standard deviations behind another is beyond doubt.
CLEARLY = 2.5
# The noise of one trial is whichever of these fits best, with a pull towards the usual.
_NOISES = (0.015, 0.03, 0.06, 0.12, 0.24)
_USUAL_NOISE = 0.08
# This share of its variance is taken to stay with the process, however often that is timed.
_OF_PROCESS = 0.35
# How far the machine's speed moves from block to block.
_DRIFT = 0.2
# A setting with no score counts as this far behind, give or take half, which warns of its like.
_NO_SCORE = 0.8
# Beyond this distance from the top, a score is trusted less, so that a cliff spares its edge.
_FAR_BEHIND = 0.4
_DOUBT_WHEN_FAR = 0.25

_blas = cache(ThreadpoolController)
_erfc = np.vectorize(math.erfc, otypes=[float])


class Estimates:
    def __init__(self, axes: Axes, blocks: Sequence[Block]) -> None:
        self._axes = axes
        places = np.array([place for block in blocks for place in block])
        block_of = np.array([n for n, block in enumerate(blocks) for _ in block])
        scores, doubts = _filled(blocks)
        prior = np.array([axes.covariance(place) for place in places])
        fixed = prior[:, places] + _DRIFT**2 * np.equal.outer(block_of, block_of) + np.diag(doubts)
        # The scores' common level is unknown.
        fixed += 1
        unit = _OF_PROCESS * np.equal.outer(places, places)
        unit += (1 - _OF_PROCESS) * np.eye(len(places))
        # Idle BLAS threads spin for a while, on the cores of the next trial.
        with _blas().limit(limits=1):
            self.noise = min(_NOISES, key=lambda n: _misfit(fixed + n**2 * unit, scores, n))
            whiten = np.linalg.inv(np.linalg.cholesky(fixed + self.noise**2 * unit))
            self._explained: Array = whiten @ prior
            self.scores: Array = (whiten @ scores) @ self._explained
        self._variances = axes.variance - (self._explained**2).sum(axis=0)
        self._trials = np.bincount(places, minlength=len(axes.settings))

    def behind(self, leader: int) -> Array:
        """How far each setting is behind the leader, in standard deviations."""
        behind: Array = (self.scores[leader] - self.scores) / np.sqrt(self._doubts(leader))
        return behind

    def worth(self, leader: int) -> Array:
        """How much one more trial of each is expected to improve on the leader."""
        variances = self._doubts(leader)
        shift = variances / np.sqrt(variances + self._next_noise() + self.noise**2 / 2)
        z = (self.scores - self.scores[leader]) / shift
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        worth: Array = shift * (z * _erfc(-z / math.sqrt(2)) / 2 + density)
        return worth

    def expect_trial(self, place: int) -> None:
        """Count a trial as made, so that the rest of its block looks elsewhere."""
        row = self._covariance(place) / np.sqrt(self._variances[place] + self._next_noise()[place])
        self._explained = np.vstack([self._explained, row])
        self._variances = self._variances - row**2

    def _doubts(self, leader: int) -> Array:
        """The variance of each setting's distance from the leader."""
        variances = self._variances + self._variances[leader] - 2 * self._covariance(leader)
        return np.asarray(np.maximum(variances, 1e-12), float)

    def _next_noise(self) -> Array:
        """The variance of the next trial. Each repeat in one process tells less than the last."""
        known = self._trials * _OF_PROCESS / (1 - _OF_PROCESS)
        return np.asarray(self.noise**2 * (1 + known) ** 2, float)

    def _covariance(self, place: int) -> Array:
        explained: Array = np.einsum("ij,i->j", self._explained, self._explained[:, place])
        return self._axes.covariance(place) - explained


def _filled(blocks: Sequence[Block]) -> tuple[Array, Array]:
    """Every score, about their mean, and the variance that each has beyond the noise."""
    known = [[score for score in block.values() if score is not None] for block in blocks]
    overall = max((score for scores in known for score in scores), default=0.0)
    scores, doubts = [], []
    for block, own in zip(blocks, known, strict=True):
        top = max(own, default=overall)
        for score in block.values():
            if score is None:
                scores.append(top - _NO_SCORE)
                doubts.append(_NO_SCORE / 2)
            else:
                scores.append(score)
                doubts.append(_DOUBT_WHEN_FAR * max(0, top - score - _FAR_BEHIND))
    return np.array(scores) - np.mean(scores), np.array(doubts) ** 2


def _misfit(covariance: Array, scores: Array, noise: float) -> float:
    """Twice the negative logarithm of the likelihood and of the noise's prior."""
    fit = scores @ np.linalg.solve(covariance, scores) + np.linalg.slogdet(covariance)[1]
    return float(fit) + 2 * math.log(noise / _USUAL_NOISE) ** 2
