"""scikit-learn's own tests of k-means, run from the installed package with our class in place of its own."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import sklearn

RUN = """
import os, sys
os.environ["SCIPY_ARRAY_API"] = "1"  # the test helpers of scikit-learn 1.6 need it
import pytest
import sklearn.cluster
import kmbackend

sklearn.cluster.KMeans = kmbackend.KMeans
sys.exit(pytest.main(sys.argv[1:]))
"""
PRIVATE_NAME = r"has no attribute '_\w+'"
WORDING = r"Regex pattern did not match"

# Each with the way in which it fails. docs/library.md lists these differences.
EXPECTED = {
    "test_kmeans_init_auto_with_initial_centroids": PRIVATE_NAME,
    "test_n_init_auto": PRIVATE_NAME,
    "test_sample_weight_init": PRIVATE_NAME,
    "test_sample_weight_zero": PRIVATE_NAME,
    "test_wrong_params": WORDING,
    "test_kmeans_warns_less_centers_than_unique_points": WORDING,
    "test_kmeans_verbose": "Initialization complete",
    "test_warning_elkan_1_cluster": "DID NOT WARN",
    "test_float_precision": "float64.*float32",
}


def test_only_the_known_differences_fail(tmp_path):
    suite = Path(sklearn.__file__).parent / "cluster" / "tests" / "test_k_means.py"
    options = ["-p", "no:cacheprovider", "--rootdir", tmp_path, "--junitxml", tmp_path / "cases.xml", "--tb=line"]
    options += ["-k", "not minibatch"]  # another class
    done = subprocess.run([sys.executable, "-c", RUN, suite, *options], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    cases = list(ElementTree.parse(tmp_path / "cases.xml").iter("testcase"))
    failures = {
        case.get("name"): fault.get("message") for case in cases for fault in case if fault.tag in ("failure", "error")
    }
    assert len(cases) > 150
    assert len(failures) <= 25
    for name, message in failures.items():
        test = name.partition("[")[0]
        assert test in EXPECTED, f"{name}: {message}"
        assert re.search(EXPECTED[test], message), f"{name}: {message}"
