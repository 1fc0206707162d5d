"""What is said when the GPU cannot be used."""

import sys
from types import SimpleNamespace

import pytest

import kmbackend as kmb
from kmbackend.backends.cuda import detection, opening
from kmbackend.errors import DeviceError


class CUDARuntimeError(RuntimeError):
    pass


def stand_in(version="14.2.0", cards=1, refusal=None):
    """As much of CuPy as detection touches, on a machine where no kernel can run."""

    def count():
        if refusal:
            raise CUDARuntimeError(refusal)
        return cards

    def device(index):
        raise RuntimeError("CuPy failed to load libnvrtc.so.13\nmore detail")

    runtime = SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDeviceCount=count, getDevice=lambda: 0)
    return SimpleNamespace(
        __version__=version, cuda=SimpleNamespace(runtime=runtime, Device=device, is_available=lambda: not refusal)
    )


CUDA12, CUDA13 = (f'pip install "cupy-cuda{major}x[ctk]>=14"' for major in (12, 13))


@pytest.mark.parametrize(
    ("cupy_module", "driver", "words"),
    [
        (None, (13, 0), ["CuPy, which is not installed", CUDA13]),
        (None, (12, 4), ["CuPy, which is not installed", CUDA12]),
        (None, (11, 8), ["Update the NVIDIA driver", "CUDA 11.8"]),
        (None, None, ["CuPy, which is not installed", "no NVIDIA driver", CUDA13]),
        (stand_in("13.6.0"), (12, 4), ["not 13.6.0", CUDA12]),
        (stand_in(refusal="cudaErrorInsufficientDriver"), None, ["no NVIDIA driver"]),
        (stand_in(refusal="cudaErrorInsufficientDriver"), (12, 4), ["InsufficientDriver", CUDA12]),
        (stand_in(refusal="cudaErrorNoDevice"), (13, 0), ["NoDevice", "CUDA_VISIBLE_DEVICES"]),
        (stand_in(), (13, 0), ["cuda:0 cannot run a kernel (CuPy failed to load libnvrtc.so.13)", CUDA13]),
    ],
)
def test_the_error_and_the_description_name_what_is_missing(monkeypatch, cupy_module, driver, words):
    monkeypatch.setitem(sys.modules, "cupy", cupy_module)
    monkeypatch.setattr(detection, "driver_version", lambda: driver)
    detection._probe.cache_clear()
    with pytest.raises(DeviceError) as caught:
        opening.open_backend(None)
    assert all(word in str(caught.value) for word in words), caught.value
    described = opening.describe()
    assert (described["cards"], described["problem"]) == ([], str(caught.value))


def test_a_card_that_is_not_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", stand_in(cards=2))
    monkeypatch.setattr(detection, "driver_version", lambda: (13, 0))
    with pytest.raises(DeviceError, match="there is no cuda:2; CUDA sees 2 card"):
        opening.open_backend(2)


@pytest.mark.parametrize("library", detection.LIBRARIES)
def test_a_missing_library_is_found_before_any_work(cupy, monkeypatch, library):
    from cupy_backends.cuda import libs

    def refuse(name):
        raise ImportError(f"Failure finding lib{name}.so")

    for name in detection.LIBRARIES:  # or the other one would be refused too, if it is not yet loaded
        getattr(cupy.cuda, name.lower())
    for module in (cupy.cuda, libs):
        monkeypatch.delitem(vars(module), library.lower(), raising=False)
    monkeypatch.setitem(sys.modules, f"{libs.__name__}.{library.lower()}", None)
    monkeypatch.setattr(libs, "__getattr__", refuse)
    detection._probe.cache_clear()
    with pytest.raises(DeviceError, match=f"CuPy cannot load {library} .*pip install") as caught:
        opening.open_backend(None)
    assert library in opening.describe()["problem"]
    run = kmb.fit(cupy.arange(20.0).reshape(10, 2), 2)
    assert (run.device, run.notes) == ("cpu", (f"{caught.value.cause}, so the job ran on the CPU",))
