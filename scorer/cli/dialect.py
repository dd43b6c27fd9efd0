from pairscore.cli.options import dialect_options, input_dialect_options  # noqa: F401
