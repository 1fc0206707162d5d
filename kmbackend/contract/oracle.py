"""Float64 brute force, written without the package."""

import numpy as np
import scipy.sparse as sp


def seen(X, metric="euclidean", normalize=False):
    """The rows as the metric sees them."""
    X = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)
    if normalize or metric == "cosine":
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        X = X / np.where(lengths > 0, lengths, 1)
    return X


def costs(X, centers, metric="euclidean"):
    if metric == "cosine":
        return np.maximum(1 - np.stack([(X * c).sum(axis=1) for c in centers], axis=1), 0)
    term = np.abs if metric == "manhattan" else np.square
    return np.stack([term(X - c).sum(axis=1) for c in centers], axis=1)


def nearest(X, centers, metric="euclidean"):
    labels = costs(X, centers, metric).argmin(axis=1)
    return np.where(X.any(axis=1), labels, -1) if metric == "cosine" else labels


def center_of(rows, metric, center="auto"):
    if metric == "manhattan" and center != "mean":
        return np.median(rows, axis=0)
    return seen(rows.mean(axis=0, keepdims=True), metric)[0]


def lloyd(X, start, metric="euclidean", center="auto", max_iter=300):
    """Labels and centers. The start must never leave a cluster empty."""
    centers = seen(start, metric)
    labels = nearest(X, centers, metric)
    for _ in range(max_iter):
        centers = np.array([center_of(X[labels == j], metric, center) for j in range(len(centers))])
        labels, before = nearest(X, centers, metric), labels
        if np.array_equal(labels, before):
            break
    return labels, centers
