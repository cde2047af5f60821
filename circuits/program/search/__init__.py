"""The decompiler: prune, collect what each head offers, fit a readout, and ground it."""
