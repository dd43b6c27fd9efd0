"""Any table of stimuli to the one long table that the engine reads."""
