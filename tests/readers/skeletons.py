"""Helpers of the skeleton readers' tests."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from actrec.readers.skeleton import read_skeleton


def close(actual, wanted, within=1e-4):
    np.testing.assert_allclose(actual, wanted, atol=within)


def read_array(folder, values, layout):
    np.save(folder / "clip.npy", values)
    return read_skeleton(folder / "clip.npy", layout)


def motions(joints):
    millimetres = arrays(
        int, st.tuples(st.integers(1, 5), st.just(joints), st.just(3)), elements=st.integers(-999, 999)
    )
    return millimetres.map(lambda values: values / 1000 + (0, 0, 3))
