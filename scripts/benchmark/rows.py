"""What is timed."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Row:
    """`work` is one of:

    sweep      every k, 10 restarts each, seeded by k-means++ and run to convergence; ours includes its scores
    steps      20 iterations from the same random rows
    fit        one run, seeded by k-means++ and run to convergence
    predict    or `transform`: of the first `rows` rows, with random rows as the centers
    kmb fit    or `kmb sweep`, `kmb predict`: the same as a whole process, from a file to the scores or labels
    read       a file into memory
    internal   or `external`: the scores of given labels

    `data` names an input or, for `read` and `kmb`, a file.
    """

    work: str
    data: str
    ks: tuple[int, ...] = ()
    metric: str = "euclidean"
    form: str = ""  # a dtype, "fortran" or "weights"
    rows: int | None = None
    refine: bool = False  # as users get by default; without it the work equals the peers'
    likely: str = field(default="", compare=False)  # the last winner among the peers, if not the first; tried first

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
        if self.refine:
            words.append("refined")
        return " ".join(words)

    @property
    def sparse(self) -> bool:
        return self.data.startswith(("sports", "documents", "news"))


ONE_TO_TEN = tuple(range(1, 11))
ODD = tuple(range(3, 22, 2))
FORMS = ("float16", "float64", "fortran", "weights")
BLOBS = "blobs:1000000:8:50"

SWEEPS = [
    Row("sweep", "minilm", ONE_TO_TEN, likely="intelex"),
    Row("sweep", "sports", ODD, "cosine", likely="intelex"),
]
DENSE_FITS = [
    Row("fit", "multi", (10,), likely="intelex"),
    Row("fit", "multi", (100,)),
    Row("fit", "gpt2", (1000,), likely="intelex"),
    Row("fit", BLOBS, (50,), likely="intelex"),
    Row("fit", "fashion", (10,), likely="intelex"),
    Row("fit", "fashion", (256,), likely="Elkan"),
]
SPARSE_FITS = [
    Row("fit", "sports", (7,), "cosine"),
    Row("fit", "sports", (200,), "cosine", likely="intelex"),
    Row("fit", "documents:500000", (50,), "cosine", likely="Elkan"),
]

# Each row against its fastest peer.
TABLES = {
    "defaults": [replace(row, refine=True) for row in SWEEPS + DENSE_FITS + SPARSE_FITS],
    "sweeps": [replace(row, refine=refine) for row in SWEEPS for refine in (False, True)],
    "steps": [
        Row("steps", "multi", (10,), likely="intelex"),
        Row("steps", "multi", (100,)),
        Row("steps", "gpt2", (1000,), likely="SuperKMeans"),
        Row("steps", BLOBS, (50,)),
    ],
    "fits": DENSE_FITS,
    "sparse": SPARSE_FITS,
    "manhattan": [Row("steps", "minilm", (10,), "manhattan"), Row("steps", "sports", (7,), "manhattan", rows=2000)],
    "predict": [Row(work, "multi", (k,), rows=100_000) for work in ("predict", "transform") for k in (10, 100)],
    "small": [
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
        Row("steps", "embeddings:100000:3", (1000,)),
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
