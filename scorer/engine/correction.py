"""Applies the word-boundary correction of Pimentel and Meister (2024)."""

import numpy as np

from pairscore.engine.encode import TextTokens

_SPACED, _UNSPACED = 0, 1  # the two subsets of the vocabulary, as `Scores.mass` has them


def corrected(
    logprob: np.ndarray, text: TextTokens, mass: np.ndarray, spaced: np.ndarray
) -> np.ndarray:
    """Move the probability that a word ends from the next word's first token to its own last.

    The end token ends a word, and is none itself.
    """
    firsts, lasts = text.bounds[:-1], text.bounds[1:] - 1
    begins_word = spaced[text.ids] | text.is_end
    # The log probability of a boundary before each token, in the distribution that predicts it.
    boundary_before = np.where(begins_word, mass[text.places - 1, _SPACED], 0).astype(np.float64)
    boundary_after = np.roll(boundary_before, -1)
    boundary_after[lasts] = np.where(text.is_end[lasts], 0, mass[text.places[lasts], _SPACED])
    unspaced_firsts = firsts[~begins_word[firsts]]
    boundary_before[unspaced_firsts] = mass[text.places[unspaced_firsts] - 1, _UNSPACED]
    return logprob - boundary_before + boundary_after
