"""Plain text to a model folder: `recipe`, `corpus`, `loop`, and `job`, which runs them in order."""
