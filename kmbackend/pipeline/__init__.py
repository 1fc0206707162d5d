"""From data to explained clusters: what `kmb sweep`, `kmb fit` and `kmbackend.cluster` all run."""
