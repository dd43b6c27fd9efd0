"""Turns any table of stimuli into the one long table that the engine reads."""
