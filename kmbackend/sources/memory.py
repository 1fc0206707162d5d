from kmbackend.sources.source import MemorySource  # noqa: F401
