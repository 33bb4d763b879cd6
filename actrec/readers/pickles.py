"""Reading a pickle of plain containers and NumPy arrays. Nothing that the file names is imported or called.

NumPy's own constructors are not called either, as they can make an array of objects from any bytes.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from actrec.errors import BadFile, accessing


class _Dtype:
    def __init__(self, name: str, *_: object) -> None:
        if not re.fullmatch(r"[biufUS]\d{1,4}", name):
            raise pickle.UnpicklingError(f"it holds an array of type {name!r:.20}, and not of numbers or text")
        self.plain = np.dtype(name)

    def __setstate__(self, state: tuple) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array:
    """`np.asarray` gives its values."""

    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        _, shape, kind, fortran, content = state
        self.values = _from_buffer(content, kind, shape, "F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def _from_buffer(content: bytes | str, kind: _Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(_bytes(content), kind.plain).reshape(shape, order=order)


def _bytes(content: bytes | str = b"", *_: object) -> bytes:
    """Protocol 2 writes bytes as Latin-1 text."""
    return content.encode("latin-1") if isinstance(content, str) else content


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, content: _from_buffer(content, kind).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "__builtin__.bytes": _bytes,
    "collections.OrderedDict": OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")) is None:
            raise pickle.UnpicklingError(f"it holds a {module:.60}.{name:.60}, and only plain data is read")
        return lambda *arguments: found(*arguments)  # a fresh function, so that the file cannot alter ours


def read_pickle(path: Path) -> Any:
    with accessing(path), path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin-1").load()
        except Exception as error:  # a damaged pickle can raise anything
            cause = str(error) if str(error).startswith("it holds") else f"it is no whole pickle ({error})"
            raise BadFile(path, cause, "Save only dicts, lists, text, numbers and NumPy arrays") from error
