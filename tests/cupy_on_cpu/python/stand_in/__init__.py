"""The Python side of the stand-in: what must change in CuPy for it to run on the CPU."""
