import numba
import pytest
from numba.core.codegen import CPUCodeLibrary

from kmbackend.backends.cpu.runtime import internals
from kmbackend.errors import DeviceError


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda patch: patch.delattr(CPUCodeLibrary, "_optimize_final_module"), "_optimize_final_module is missing"),
        (lambda patch: patch.setattr(internals, "ARRAY_DATA", internals.ARRAY_DATA + 8), "arrays are laid out"),
        (lambda patch: patch.setattr(internals, "BYTES_DATA", internals.BYTES_DATA - 8), "bytes are laid out"),
        (lambda patch: patch.setattr("numba.core.callconv.errcode_t", numba.core.cgutils.intp_t), "called differently"),
    ],
)
def test_a_changed_internal_is_named(change, message, monkeypatch):
    internals.check()
    change(monkeypatch)
    with pytest.raises(DeviceError, match=f"Numba {numba.__version__}.*{message}"):
        internals.check()
