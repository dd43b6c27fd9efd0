"""From the long table to its scores: order, chunks, and the stages that a chunk goes through."""
