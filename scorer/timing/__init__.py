"""Times scorers against each other and against the hardware: `pairscore bench`."""
