"""Relative-clause islands in Japanese (Takahashi)."""
