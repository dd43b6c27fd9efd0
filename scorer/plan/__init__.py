"""Token sequences to a prefix tree, and the tree to batches."""
