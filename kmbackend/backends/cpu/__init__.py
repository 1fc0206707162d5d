"""The tuned CPU back end."""

from kmbackend.backends.reference import ReferenceBackend


class CpuBackend(ReferenceBackend):
    def __init__(self, n_threads: int | None = None):
        self.n_threads = n_threads
