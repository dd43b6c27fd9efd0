"""Language models behind one small contract, `base.Model`."""
