"""Collecting は/が judgments from crowd workers."""
