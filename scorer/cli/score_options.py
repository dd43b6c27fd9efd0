from pairscore.cli.options import flags
from pairscore.settings import Layout

layout_options = flags(Layout)
