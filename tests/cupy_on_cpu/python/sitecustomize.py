"""Puts the stand-in under CuPy in every Python process that `run` starts."""

import sys

from stand_in.importing import StandInFinder

sys.meta_path.insert(0, StandInFinder())
