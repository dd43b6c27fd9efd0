from pairscore.cli import run

run()
