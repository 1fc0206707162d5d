"""What is timed."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    """`work` is one of:

    sweep      every k, 10 restarts each; ours includes its scores
    steps      20 iterations from the same random rows
    fit        one run, with a label for every row
    batches    `partial_fit` on each batch of one pass over the shuffled rows
    predict    or `transform`: of the first `rows` rows, with random rows as the centers
    kmb fit    or `kmb sweep`, `kmb predict`: the same as a whole process, from a file to the scores or labels
    read       a file into memory
    embed      the first `rows` texts of a set
    internal   or `external`: the scores of given labels

    `data` names an input or, for `read` and `kmb`, a file. With `default` we have our default options, but for
    `passes`. Otherwise we do as the Lloyd peers do: seed by k-means++, and iterate to convergence.

    We are compared with the first of `peers` or, if none are named, with the fastest of those that do equal work.
    A name may end in a setting, as in "e-means, 2 passes".
    """

    work: str
    data: str
    ks: tuple[int, ...] = ()
    metric: str = "euclidean"
    form: str = ""  # a dtype, "fortran" or "weights"
    rows: int | None = None
    default: bool = False
    passes: float | None = None
    peers: tuple[str, ...] = field(default=(), compare=False)
    likely: str = field(default="", compare=False)  # the last winner among unnamed peers, which is tried first

    @property
    def name(self) -> str:
        words = [self.work, self.data]
        if len(self.ks) == 1:
            words.append(f"k={self.ks[0]}")
        elif self.ks:
            words.append(f"k={self.ks[0]}..{self.ks[-1]}")
        if self.metric != "euclidean":
            words.append(self.metric)
        if self.form:
            words.append(self.form)
        if self.rows:
            words.append(f"n={self.rows}")
        if self.passes:
            words.append(f"passes={self.passes:g}")
        elif self.default:
            words.append("default")
        return " ".join(words)

    @property
    def sparse(self) -> bool:
        return self.data.startswith(("sports", "documents", "news"))


ONE_TO_TEN = tuple(range(1, 11))
ODD = tuple(range(3, 22, 2))
FORMS = ("float16", "float64", "fortran", "weights")
BLOBS = "blobs:1000000:8:50"
RELEASED = "kmbackend at ea5aa06"  # version 0.2.0
SHORTCUTS = ("hierarchical SuperKMeans", "QGKMeans, 10 passes")
FIELD = (
    *("e-means", "e-means, 2 passes", "e-means, 15 passes", *SHORTCUTS, "MiniBatchKMeans", "FAISS, 10 passes"),
    *("kmbackend, 1 pass", "kmbackend, 2 passes", "kmbackend, 15 passes"),
)
TWO_PASSES = ("hierarchical SuperKMeans", "e-means, 2 passes")
BY_BATCHES = ("MiniBatchKMeans", "MiniBatchKMeans with labels")
MORE_PASSES = 15

DEFAULT_FITS = [
    Row("fit", "multi", (10,), default=True, peers=("e-means", "MiniBatchKMeans", "intelex")),
    Row("fit", "fashion", (10,), form="float32", default=True, peers=("e-means", "MiniBatchKMeans", "intelex")),
    Row("fit", "sentences", (32,), default=True, peers=("e-means", "MiniBatchKMeans", "intelex")),
    Row("fit", "gpt2", (100,), default=True, peers=("e-means",)),
    Row("fit", "multi", (256,), default=True, peers=FIELD),
    Row("fit", "sentences", (256,), default=True, peers=("e-means",)),
    Row("fit", "gpt2", (1000,), default=True, peers=("e-means",)),
    Row("fit", "fashion", (1024,), form="float32", default=True, peers=FIELD),
    Row("fit", "sentences", (2048,), default=True, peers=FIELD),
    Row("fit", "multi", (4096,), default=True, peers=("e-means", *SHORTCUTS)),
    Row("fit", "sports", (7,), "cosine", default=True, peers=("scikit-learn",)),
    Row("fit", "sports", (200,), "cosine", default=True, peers=("intelex",)),
]
BUDGETED_FITS = [
    Row("fit", "multi", (256,), default=True, passes=MORE_PASSES, peers=(RELEASED,)),
    Row("fit", "fashion", (1024,), form="float32", default=True, passes=MORE_PASSES, peers=(RELEASED,)),
    Row("fit", "sentences", (2048,), default=True, passes=MORE_PASSES, peers=(RELEASED,)),
    Row("fit", "sentences", (8192,), default=True, passes=2, peers=TWO_PASSES),
    Row("fit", "fashion", (8192,), form="float32", default=True, passes=2, peers=TWO_PASSES),
    Row("fit", "multi", (16_384,), default=True, passes=2, peers=TWO_PASSES),
]
DENSE_SWEEPS = [
    Row("sweep", "minilm", ONE_TO_TEN, default=True, peers=("intelex", "e-means")),
    Row("sweep", "t5", ONE_TO_TEN, rows=16_000, default=True, peers=("intelex", "e-means")),
    Row("sweep", "sentences:stackoverflow", ONE_TO_TEN, default=True, peers=("intelex", "e-means")),
    Row("sweep", "sentences:banking77", ONE_TO_TEN, default=True, peers=("intelex", "e-means")),
    Row("sweep", "fashion", ONE_TO_TEN, form="float32", rows=20_000, default=True, peers=("intelex", "e-means")),
]

TABLES = {
    "headline": [
        *DEFAULT_FITS,
        *BUDGETED_FITS,
        *DENSE_SWEEPS,
        Row("sweep", "sports", ODD, "cosine", default=True, peers=("intelex",)),
        Row("batches", "multi", (256,), default=True, peers=BY_BATCHES),
        Row("batches", "sentences", (1024,), default=True, peers=BY_BATCHES),
        Row("batches", "fashion", (64,), form="float32", default=True, peers=BY_BATCHES),
        Row("steps", "embeddings:100000:3", (1000,)),
    ],
    "index": [
        Row(
            "fit",
            "embeddings:1000000:128",
            (65_536,),
            default=True,
            peers=(*SHORTCUTS, "e-means, 1 pass", "kmbackend, 2 passes"),
        )
    ],
    "plain": [
        Row("sweep", "minilm", ONE_TO_TEN, likely="intelex"),
        Row("sweep", "sports", ODD, "cosine", likely="intelex"),
        Row("steps", "multi", (10,), likely="intelex"),
        Row("steps", "multi", (100,)),
        Row("steps", "gpt2", (1000,), likely="SuperKMeans"),
        Row("steps", BLOBS, (50,)),
        Row("fit", "multi", (10,), likely="intelex"),
        Row("fit", "multi", (100,)),
        Row("fit", "gpt2", (1000,), likely="intelex"),
        Row("fit", BLOBS, (50,), likely="intelex"),
        Row("fit", "fashion", (10,), likely="intelex"),
        Row("fit", "fashion", (256,), likely="Elkan"),
        Row("fit", "sports", (7,), "cosine"),
        Row("fit", "sports", (200,), "cosine", likely="intelex"),
        Row("fit", "documents:500000", (50,), "cosine", likely="Elkan"),
        Row("steps", "minilm", (10,), "manhattan"),
        Row("steps", "sports", (7,), "manhattan", rows=2000),
        *(Row(work, "multi", (k,), rows=100_000) for work in ("predict", "transform") for k in (10, 100)),
        Row("fit", "blobs:150:4:3", (3,), form="float64"),
        Row("fit", "blobs:5000:2:15", (15,), form="float64"),
        Row("sweep", "words", ONE_TO_TEN),
        Row("predict", "minilm", (10,), rows=1),
    ],
    "grid": [
        Row("steps", "embeddings:1000:2", (2,)),
        Row("steps", "embeddings:1000:64", (10,)),
        Row("steps", "embeddings:1000:4096", (10,)),
        Row("steps", "embeddings:10000:16", (100,)),
        Row("steps", "embeddings:20000:4096", (30,)),
        Row("steps", "embeddings:100000:32", (2,)),
        Row("steps", "embeddings:10000000:2", (8,)),
        Row("steps", "embeddings:50000:64", (10_000,), likely="SuperKMeans"),
        Row("steps", "embeddings:300000:128", (256,), likely="SuperKMeans"),
        Row("steps", "blobs:100000:256:10", (30,)),
        *(Row("steps", "embeddings:100000:128", (32,), form=form) for form in FORMS),
        Row("steps", "fashion", (32,), form="uint8", likely="SuperKMeans"),
        Row("steps", "embeddings:100000:128", (32,), "cosine"),
        Row("steps", "embeddings:200000:4", (8,), "manhattan"),
        Row("fit", "blobs:100000:2:1000", (3000,), likely="FAISS"),
        Row("fit", "blobs:1000000:32:4", (4,), likely="intelex"),
        Row("transform", "gpt2", (1000,)),
        Row("predict", "documents:500000", (50,), rows=100_000),
        Row("transform", "sports", (50,)),
        Row("predict", "embeddings:10000:16", (100,), rows=1000),
        Row("predict", "sports", (7,), rows=1),
    ],
    "cli": [
        Row("kmb fit", "blobs:150:4:3.csv", (3,)),
        Row("kmb fit", "embeddings:100000:32.csv", (20,)),
        Row("kmb fit", f"{BLOBS}.npy", (50,), likely="intelex"),
        Row("kmb fit", "minilm.parquet", (10,), likely="intelex"),
        Row("kmb fit", "sports.npz", (7,), "cosine"),
        Row("kmb fit", "news.csv", (4,), "cosine"),
        Row("kmb sweep", "embeddings:1000:64.npy", ONE_TO_TEN),
        Row("kmb predict", "embeddings:1000:64.csv", (10,), likely="FAISS"),
        Row("kmb predict", f"{BLOBS}.npy", (50,), likely="FAISS"),
    ],
    "reading": [
        *(Row("read", f"embeddings:8000:384.{suffix}") for suffix in ("csv", "de.csv", "txt", "vec", "jsonl")),
        Row("read", "embeddings:200000:4.csv"),
        Row("read", "digits.csv"),
        Row("read", "news:10.csv"),
        Row("read", "minilm.parquet"),
        Row("read", "embeddings:100000:32.parquet"),
        Row("read", "sports.svm"),
        Row("read", "sports.mtx"),
    ],
    "embedding": [Row("embed", "banking77", rows=3000), Row("embed", "ag_news", rows=1000)],
    "scoring": [
        Row("internal", "blobs:150:4:3", (3,)),
        Row("internal", "embeddings:4000:64", (10,)),
        Row("internal", "embeddings:4000:64", (10,), "cosine"),
        Row("internal", "minilm", (100,)),
        Row("internal", BLOBS, (50,)),
        Row("external", "blobs:150:4:3", (3,)),
        Row("external", BLOBS, (50,)),
        Row("external", "embeddings:100000:3", (1000,), form="str"),
    ],
}

# Ours on one thread and on all.
THREADS = [
    Row("steps", "embeddings:100000:128", (32,)),
    Row("steps", "embeddings:100000:3", (1000,)),
    Row("steps", "embeddings:200000:4", (8,), "manhattan"),
    Row("fit", BLOBS, (50,)),
    Row("fit", "sports", (200,), "cosine"),
    Row("sweep", "embeddings:10000:16", ONE_TO_TEN),
    Row("internal", BLOBS, (50,)),
]

# Ours on a tenth of the rows and on all.
GROWTH = [
    Row("steps", "embeddings:10000000:2", (8,), rows=10_000_000),
    Row("steps", "embeddings:300000:128", (64,), rows=300_000),
    Row("steps", "documents:500000", (64,), "cosine", rows=500_000),
]
