"""Run the field's benchmarks by name, each with its published statistic."""
