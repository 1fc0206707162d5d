"""The parts of `scripts/bench.py`: inputs, the rows of each table, and the contenders."""
