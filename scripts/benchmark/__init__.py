"""The parts of `scripts/bench.py`: the rows of each table, their inputs, the contenders in each job, and the timing."""
