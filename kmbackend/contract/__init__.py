"""The tests that every back end must pass. Run them with `python -m kmbackend.contract DEVICE`."""
