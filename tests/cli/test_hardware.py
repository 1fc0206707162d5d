CARD = {"device": "cuda:0", "name": "A card", "capability": "9.0", "memory": 80 * 10**9, "free": 79 * 10**9}


def test_a_missing_gpu_is_explained(kmb, monkeypatch):
    missing = {"cupy": None, "driver": None, "cards": [], "problem": "CuPy is not installed"}
    monkeypatch.setattr("kmbackend.backends.cuda.opening.describe", lambda: missing)
    cpu, gpu = kmb.run("devices").stdout.splitlines()
    assert cpu.startswith("cpu ")
    assert gpu.endswith("none usable: CuPy is not installed")


def test_cards_are_listed(kmb, monkeypatch):
    found = {"cupy": "14.2.0", "driver": "13.0", "cards": [CARD], "problem": None}
    monkeypatch.setattr("kmbackend.backends.cuda.opening.describe", lambda: found)
    assert "cuda:0  A card, 79.0 of 80.0 GB free" in kmb.run("devices").stdout
    assert [device["device"] for device in kmb.json("devices")["devices"]] == ["cpu", "cuda:0"]


def test_a_gpu_that_is_not_there_is_an_error_and_no_fallback(kmb, blobs):
    assert kmb.error("fit", "x.npy", "--k", 2, "--device", "cuda:999").startswith("Error: ")


def test_the_cores_are_those_that_a_fit_would_use(kmb, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # with it, the limit looks like one that Dask left
    assert kmb.json("devices")["devices"][0]["cores"] == 1
