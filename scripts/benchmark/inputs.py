"""The benchmark's inputs. Large ones are fetched or made once, and kept in the user's cache folder."""

import gzip
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse as sp

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kmbackend-bench"
TABLES = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"),
    "multi": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "embeddings.word_embeddings.weight"),
    "gpt2": ("openai-community/gpt2", "wte.weight"),
    "t5": ("google-t5/t5-small", "shared.weight"),
}
TEXTS = {
    "ag_news": ("ag_news_test.csv", {"header": False, "text_column": ["2", "3"]}),
    "banking77": ("banking77.csv", {}),
    "bbc": ("bbc.jsonl", {}),
    "r8": ("r8_test.tsv", {"header": False, "text_column": "2"}),
    "search_snippets": ("search_snippets.csv.gz", {}),
    "stackoverflow": ("stackoverflow.csv.gz", {}),
    "tweets": ("tweets.csv.gz", {}),
}
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def load(name: str):
    """An input by name. `blobs:N:D:K` and `embeddings:N:D` are made to order.

    `sentences:SET` holds the sentence embeddings of one of `TEXTS`, and `sentences` those of all, set after set.
    """
    if name == "sentences":
        return np.concatenate([load(f"sentences:{text}") for text in TEXTS])
    if name in ("words", "sports"):
        return _public(name)
    sparse = name.startswith("documents")
    path = CACHE / f"{name.replace(':', '-')}.{'npz' if sparse else 'npy'}"
    if not path.exists():
        with ProcessPoolExecutor(1) as apart:  # or making it would count towards a contender's peak memory
            apart.submit(_make, name, path).result()
    return sp.load_npz(path) if sparse else np.load(path)


def _make(name: str, path: Path) -> None:
    kind, *sizes = name.split(":")
    if kind == "sentences":
        made = _sentences(*sizes)
    else:
        made = _table(kind) if kind in TABLES else MAKERS[kind](*map(int, sizes))
    CACHE.mkdir(parents=True, exist_ok=True)
    partial = path.with_stem(path.stem + ".partial")
    if sp.issparse(made):
        sp.save_npz(partial, made, compressed=False)
    else:
        np.save(partial, made)
    partial.replace(path)


def _public(name: str):
    from kmbackend import io

    folder = Path(os.environ["KMB_DATASETS"]) / name
    rows = io.read(sorted(folder.iterdir()) if name == "words" else [folder / "train.dat"]).rows
    return np.asarray(rows, np.float32) if name == "words" else _tf_idf(rows)


def _tf_idf(counts):
    """Only the columns in use, which is how the peers are fastest."""
    from sklearn.preprocessing import normalize

    used, columns, frequency = np.unique(counts.indices, return_inverse=True, return_counts=True)
    values = counts.data * np.log(counts.shape[0] / frequency)[columns]
    parts = values.astype(np.float32), columns.astype(np.int32), counts.indptr.astype(np.int32)
    return normalize(sp.csr_matrix(parts, shape=(counts.shape[0], len(used))))


def _table(name: str):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model, tensor = TABLES[name]
    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as file:
        return file.get_tensor(tensor)


def texts(name: str) -> list[str]:
    from kmbackend import io

    file, layout = TEXTS[name]
    return io.read(Path(os.environ["KMB_DATASETS"], "text", file), **{"text_column": "text"} | layout).rows


def _sentences(name: str):
    from kmbackend import io
    from kmbackend.dataset import numbered

    return io.prepare(numbered(texts(name), "text"), embed=io.EmbedOptions()).rows


def _fashion():
    parts = (
        gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:] for part in ("train", "t10k")
    )
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 784)


def _blobs(n: int, d: int, k: int):
    from sklearn.datasets import make_blobs

    return make_blobs(n, d, centers=k, random_state=0)[0].astype(np.float32)


def _embeddings(n: int, d: int):
    """Overlapping topics of uneven size, with an offset and a falling spectrum, as sentence embeddings have."""
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((200, d), np.float32)[rng.zipf(1.3, n) % 200]
    spectrum = (np.arange(d, dtype=np.float32) + 1) ** -0.3
    return (0.6 * topics + rng.standard_normal((n, d), np.float32)) * spectrum + np.float32(0.2)


def _documents(n: int):
    """80 words each from a Zipf vocabulary of 100,000; a quarter of them from one of 50 topics."""
    rng = np.random.default_rng(0)
    vocabulary = 100_000
    length = 80
    words = (vocabulary ** rng.random((n, length), np.float32)).astype(np.int32)
    own = rng.integers(1000, vocabulary, (50, 500), np.int32)
    words[:, : length // 4] = own[rng.integers(0, 50, (n, 1)), (500 ** rng.random((n, length // 4))).astype(int)]
    counts = sp.csr_matrix((np.ones(words.size, np.float32), words.ravel(), np.arange(n + 1) * length))
    counts.sum_duplicates()
    return _tf_idf(counts)


MAKERS = {"fashion": _fashion, "blobs": _blobs, "embeddings": _embeddings, "documents": _documents}
