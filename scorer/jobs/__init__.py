"""File-to-file jobs: stage the input, order it for sharing, score, commit, restore the order."""
