import pytest

from monitor.analysis.inputs.npy import open_npy
from monitor.errors import InputError


@pytest.mark.parametrize(
    "shape",
    [
        str((10**30, 10**30)),
        str((2**32, 2**32)),
        str((2**31, 2**31)),
        str((10**6, 10**6)),
        "(-4, 4)",
        "(-4, -4)",
        "(True, True)",
        "(1.5, 2)",
        str((1,) * 100),
        "(4, 4",
        "{[]: 1}",
        "-" * 5000 + "1",
    ],
    ids=lambda shape: shape[:24],
)
def test_a_header_with_an_absurd_shape_is_refused(tmp_path, shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    path = tmp_path / "maps.npy"
    path.write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(64))
    with pytest.raises(InputError, match=r"maps\.npy is not a whole NPY array"):
        open_npy(path)
