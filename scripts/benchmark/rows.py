"""What is timed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """`work` is one of:

    sweep      every k, 10 restarts each, seeded by k-means++ and run to convergence; ours includes its scores
    steps      20 iterations from the same random rows
    fit        one run, seeded by k-means++ and run to convergence
    predict    or `transform`: of the first `rows` rows, with random rows as the centres
    """

    work: str
    data: str
    ks: tuple[int, ...]
    metric: str = "euclidean"
    form: str = ""  # a dtype, "fortran" or "weights"
    rows: int | None = None
    refine: bool = False

    @property
    def name(self) -> str:
        ks = f"k={self.ks[0]}" + (f"..{self.ks[-1]}" if len(self.ks) > 1 else "")
        extras = [self.metric != "euclidean" and self.metric, self.form, self.rows and f"n={self.rows}"]
        return " ".join(filter(None, [self.work, self.data, ks, *extras, self.refine and "refined"]))


ONE_TO_TEN, ODD = tuple(range(1, 11)), tuple(range(3, 22, 2))
LARGE = [("multi", 10), ("multi", 100), ("gpt2", 1000), ("blobs:1000000:8:50", 50)]
FORMS = ("float16", "float64", "fortran", "weights")

TABLES = {
    "sweeps": [
        Row("sweep", "minilm", ONE_TO_TEN),
        Row("sweep", "minilm", ONE_TO_TEN, refine=True),
        Row("sweep", "sports", ODD, "cosine"),
        Row("sweep", "sports", ODD, "cosine", refine=True),
    ],
    "steps": [Row("steps", data, (k,)) for data, k in LARGE],
    "fits": [Row("fit", data, (k,)) for data, k in [*LARGE, ("fashion", 10), ("fashion", 256)]],
    "sparse": [
        Row("fit", data, (k,), "cosine") for data, k in [("sports", 7), ("sports", 200), ("documents:500000", 50)]
    ],
    "manhattan": [Row("steps", "minilm", (10,), "manhattan"), Row("steps", "sports", (7,), "manhattan", rows=2000)],
    "predict": [Row(work, "multi", (k,), rows=100_000) for work in ("predict", "transform") for k in (10, 100)],
    "small": [
        Row("fit", "blobs:150:4:3", (3,), form="float64"),
        Row("fit", "blobs:5000:2:15", (15,), form="float64"),
        Row("sweep", "words", ONE_TO_TEN),
        Row("predict", "minilm", (10,), rows=1),
    ],
    "grid": [
        *(Row("steps", f"embeddings:{n}:{d}", (k,)) for n, d, k in [
            (1000, 2, 2), (1000, 64, 10), (1000, 4096, 10), (10_000, 16, 100), (20_000, 4096, 30), (100_000, 3, 1000),
            (100_000, 32, 2), (50_000, 64, 10_000), (300_000, 128, 256), (10_000_000, 2, 8),
        ]),
        Row("steps", "blobs:100000:256:10", (30,)),
        *(Row("steps", "embeddings:100000:128", (32,), form=form) for form in FORMS),
        Row("steps", "embeddings:100000:128", (32,), "cosine"),
        Row("steps", "embeddings:200000:4", (8,), "manhattan"),
        Row("fit", "blobs:100000:2:1000", (3000,)),
        Row("fit", "blobs:1000000:32:4", (4,)),
        Row("transform", "gpt2", (1000,)),
    ],
}  # fmt: skip
