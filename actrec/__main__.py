import sys
from pathlib import Path

from actrec.cli import main

if sys.path[0] == str(Path.cwd()):  # put there by `python -m`, it would let a user's `experiments` hide ours
    sys.path.append(sys.path.pop(0))
main()
