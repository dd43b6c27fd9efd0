"""Joining, splitting and aligning the text that users wrote."""
