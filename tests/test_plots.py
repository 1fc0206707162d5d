import io
import math

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.plots import sweep_figure


def rows(metric="euclidean", normalize=False, ks=(1, 2, 3), classes=True):
    def external(k):
        return {"precision": k / 10, "recall": 1 - k / 10, "f1": k / 20, "purity": k / 5} if classes else {}

    def internal(k):
        return {"silhouette": None if k == 1 else 1 / k, "calinski_harabasz": math.inf if k == 3 else 5.0}

    common = {"metric": metric, "normalize": normalize}
    return [{"k": k, **common, "objective": 12.0 / k, **external(k), **internal(k)} for k in ks]


def panels(figure):
    return {axes.get_title(loc="left").strip(): axes for axes in figure.axes}


def test_curves_hold_the_scores_and_leave_gaps_where_there_are_none():
    drawn = panels(sweep_figure(rows()[::-1], 2))
    assert list(drawn) == ["Euclidean: k = 2, F1 0.100", "Objective", "Silhouette", "Calinski-Harabasz"]
    external, _, silhouette, calinski = drawn.values()
    curves = {line.get_label(): list(line.get_ydata()) for line in external.lines}
    assert curves["Precision"] == [0.1, 0.2, 0.3]
    assert curves["Purity"] == [0.2, 0.4, 0.6]
    np.testing.assert_array_equal(silhouette.lines[0].get_ydata(), [np.nan, 1 / 2, 1 / 3])
    np.testing.assert_array_equal(calinski.lines[0].get_ydata(), [5, 5, np.nan])
    assert list(silhouette.lines[-1].get_xdata()) == [2, 2]


def test_a_panel_for_each_metric_and_normalisation():
    variants = [(metric, unit) for metric in ("euclidean", "manhattan", "cosine") for unit in (False, True)]
    figure = sweep_figure([row for v in variants for row in rows(*v)], dict.fromkeys(variants, 3) | {variants[0]: 2})
    titles = [title for title in panels(figure) if "F1" in title]
    assert len(titles) == 6
    assert {"Euclidean: k = 2, F1 0.100", "Manhattan, unit rows: k = 3, F1 0.150"} <= set(titles)
    assert "same by construction" in figure.subfigs[0].get_suptitle()


def test_without_classes_or_a_best_k_there_are_only_internal_curves():
    drawn = panels(sweep_figure(rows(classes=False), None))
    assert list(drawn) == ["Objective", "Silhouette", "Calinski-Harabasz"]
    assert all(len(axes.lines) == 1 for axes in drawn.values())


def test_one_k_is_drawn_as_bars():
    (axes,) = sweep_figure(rows(ks=[2]), 2).axes
    assert [bar.get_width() for bar in axes.patches] == [0.2, 0.8, 0.1, 0.4, 0.5]


@pytest.mark.parametrize("title", ["$x$", r"$\nosuchcommand$"])
def test_a_title_is_text_and_not_mathematics(title):
    figure = sweep_figure(rows(ks=[1], classes=False), None, title)
    figure.savefig(io.BytesIO(), dpi=20)
    (text,) = figure.texts
    assert text.get_text() == title
    assert not text.get_parse_math()


def test_a_sweep_plots_itself():
    result = kmb.sweep(np.random.default_rng(0).normal(size=(30, 2)), ks=[2, 3], n_init=2)
    assert list(panels(result.plot())["Objective"].lines[0].get_ydata()) == [run.objective for run in result]
