"""Sentence embeddings. `files` finds a model, `encoder` runs it, `cache` keeps its vectors and `step` joins them."""
