"""What a user would write in place of `kmb`. It imports only what its job needs.

python plain.py LIBRARY FILE METRIC RESTARTS SEED K...    fit and score each k
python plain.py LIBRARY FILE CENTERS.npy                  print the columns of labels.csv
"""

import json
import sys

import numpy as np


def read(file):
    if file.endswith(".npy"):
        return np.load(file)
    if file.endswith(".npz"):
        from scipy.sparse import load_npz

        return load_npz(file)
    if file.endswith(".parquet"):
        import pandas as pd

        return np.stack(pd.read_parquet(file)["vector"])
    if file.endswith("news.csv"):
        import pandas as pd
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(stop_words="english", min_df=2, sublinear_tf=True, dtype=np.float32)
        return vectorizer.fit_transform(pd.read_csv(file)["text"])
    return np.loadtxt(file, delimiter=",", skiprows=1)


def fit(library, X, k, restarts, seed):
    """The labels and the objective."""
    if library == "FAISS":
        import faiss

        whole = {"niter": 300, "init_method": faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS, "nredo": restarts}
        model = faiss.Kmeans(
            X.shape[1], k, seed=seed, min_points_per_centroid=1, max_points_per_centroid=len(X), **whole
        )
        model.train(X)
        squares, labels = model.assign(X)
        return labels, squares.sum(dtype=np.float64)
    if library == "intelex":
        from sklearnex.cluster import KMeans
    else:
        from sklearn.cluster import KMeans
    model = KMeans(k, n_init=restarts, random_state=seed).fit(X)
    return model.labels_, model.inertia_


def internal_scores(X, labels, metric):
    """Those that `kmb` prints, with a sample as large. Only the silhouette takes sparse rows."""
    from sklearn import metrics

    sample = 1024 if X.shape[0] > 4096 else None
    scores = [metrics.silhouette_score(X, labels, metric=metric, sample_size=sample, random_state=0)]
    if isinstance(X, np.ndarray):
        scores += [metrics.calinski_harabasz_score(X, labels), metrics.davies_bouldin_score(X, labels)]
    return list(map(float, scores))


def sweep(library, X, metric, restarts, seed, *ks):
    runs = []
    for k in map(int, ks):
        labels, objective = fit(library, X, k, int(restarts), int(seed))
        runs.append({"objective": float(objective), "scores": internal_scores(X, labels, metric) if k > 1 else []})
    print(json.dumps({"runs": runs}))


def predict(library, X, centers):
    if library == "FAISS":
        import faiss

        squares, two = faiss.knn(X, np.load(centers), 2)
        distances = np.sqrt(squares)
    else:
        from sklearn.neighbors import NearestNeighbors

        distances, two = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(np.load(centers)).kneighbors(X)
    columns = np.arange(len(X)), two[:, 0], distances[:, 0], two[:, 1], distances[:, 1] - distances[:, 0]
    header = "id,cluster,distance,runner_up,margin"
    np.savetxt(sys.stdout, np.column_stack(columns), "%d,%d,%.9g,%d,%.9g", header=header, comments="")


if __name__ == "__main__":
    library, file, *rest = sys.argv[1:]
    job = predict if len(rest) == 1 else sweep
    job(library, read(file), *rest)
