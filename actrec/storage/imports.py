"""Finding the class that a run or an export names, without running code that the user has not allowed."""

import os
import sys
from importlib import import_module

from actrec.errors import ActrecError

TRUST = "ACTREC_TRUST"
_OWN = ("actrec", "data_modules")


def find_class(class_path: object) -> type:
    """A class of actrec's, of a module that is already imported, or of one that $ACTREC_TRUST names."""
    names = str(class_path).split(".")
    special = any(name.startswith("__") for name in names[names[0] == "__main__" :])  # a script's classes are there
    if len(names) < 2 or special or not all(map(str.isidentifier, names)):
        raise ActrecError(f"The run names {class_path!r}, which is no class. Train the run again.")
    path = ".".join(names)
    trusted = [*_OWN, *os.environ.get(TRUST, "").replace(",", " ").split()]
    allowed = any(path.startswith(f"{module}.") for module in trusted)
    try:
        return _walk(names, may_import=allowed)
    except (ImportError, AttributeError, KeyError) as error:
        if allowed:
            cause = f"The run needs {path}, which cannot be imported ({error})"
            raise ActrecError(f"{cause}. Put its folder on $PYTHONPATH, and install what it imports.") from error
    raise ActrecError(
        f"The run needs {path}, which is not a part of actrec, and importing it would run its code. "
        f"Put its folder on $PYTHONPATH and, if you trust it, set {TRUST}={names[0]} (commas separate several)."
    )


def _walk(names: list[str], may_import: bool) -> type:
    """Modules and then classes. A module is never reached as another's attribute, which could lead anywhere."""
    found: object = import_module(names[0]) if may_import else sys.modules[names[0]]
    for end, name in enumerate(names[1:-1], 2):
        if isinstance(inner := vars(found).get(name), type):
            found = inner
        else:
            module = ".".join(names[:end])
            found = import_module(module) if may_import else sys.modules[module]
    # A module's `__getattr__` may import another.
    kind = getattr(found, names[-1]) if may_import else vars(found)[names[-1]]
    if not isinstance(kind, type):
        raise ActrecError(f"The run names {'.'.join(names)}, which is no class. Train the run again.")
    return kind
