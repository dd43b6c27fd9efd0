"""Collect は/が judgments from crowd workers."""
