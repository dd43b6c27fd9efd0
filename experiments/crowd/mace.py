"""MACE (Hovy et al. 2013): how competent each worker is, judged from the answers alone.

A worker gives an item's true label with probability θ, the competence, and otherwise draws from
a distribution of their own. Fitted by variational Bayes with the reference program's defaults.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, logsumexp

RESTARTS = 10
ITERATIONS = 50
COMPETENCE_PRIOR = 0.5  # both parameters of the Beta
HABIT_PRIOR = 10.0  # of the Dirichlet over what a worker answers when guessing


@dataclass(frozen=True)
class Fit:
    competence: np.ndarray  # [workers]
    posterior: np.ndarray  # [items, labels]
    log_likelihood: float


def fit(
    items: np.ndarray, workers: np.ndarray, labels: np.ndarray, n_labels: int, seed: int = 0
) -> Fit:
    """Keep the best of several restarts. The arrays hold one answer a row, each numbered from 0."""
    random = np.random.default_rng(seed)
    n_workers = int(workers.max()) + 1
    fits = []
    for _ in range(RESTARTS):
        mix, habit = (1 + 0.5 * random.random((n_workers, width)) for width in (2, n_labels))
        start = (x / x.sum(axis=1, keepdims=True) for x in (mix, habit))
        fits.append(refine(items, workers, labels, *start))
    return max(fits, key=lambda candidate: candidate.log_likelihood)


def refine(
    items: np.ndarray, workers: np.ndarray, labels: np.ndarray, mix: np.ndarray, habit: np.ndarray
) -> Fit:
    """Fit one run from `mix` [workers, (guesses, knows)] and `habit` [workers, labels]."""
    n_items, (n_workers, n_labels) = int(items.max()) + 1, habit.shape
    item_label, worker_label = items * n_labels + labels, workers * n_labels + labels
    for iteration in range(ITERATIONS + 1):
        # An answer has likelihood `guess` if the true label is another, else `guess + know`.
        guess, know = mix[workers, 0] * habit[workers, labels], mix[workers, 1]
        joint = np.bincount(item_label, np.log1p(know / guess), n_items * n_labels)
        joint = joint.reshape(n_items, n_labels)
        joint += np.bincount(items, np.log(guess), n_items)[:, None] - np.log(n_labels)
        marginal = logsumexp(joint, axis=1, keepdims=True)
        posterior = np.exp(joint - marginal)
        if iteration == ITERATIONS:
            break
        knew = posterior[items, labels] * know / (guess + know)
        guessed = np.bincount(worker_label, 1 - knew, habit.size).reshape(habit.shape)
        counts = np.stack([guessed.sum(axis=1), np.bincount(workers, knew, n_workers)], axis=1)
        mix, habit = _weights(counts + COMPETENCE_PRIOR), _weights(guessed + HABIT_PRIOR)
    return Fit(mix[:, 1], posterior, float(marginal.sum()))


def _weights(counts: np.ndarray) -> np.ndarray:
    """exp E[log p] under a Dirichlet. Rows sum to less than 1; the reference leaves them so."""
    return np.exp(digamma(counts) - digamma(counts.sum(axis=1, keepdims=True)))
