"""Name the action in videos or skeleton files, with the export in this script's folder.

Run `pip install -r requirements.txt` once, and then `python predict.py CLIP...`.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from actrec.errors import ActrecError
from actrec.export.runtime import Exported


def main(paths: list[str]) -> int:
    model, status = Exported(Path(__file__).parent), 0
    for path in paths:
        try:
            print(json.dumps(asdict(model.predict(path))), flush=True)
        except ActrecError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
    except ActrecError as error:
        sys.exit(f"error: {error}")
