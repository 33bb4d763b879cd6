import json
from argparse import Namespace

from rich.filesize import decimal

from actrec.console import say
from actrec.features.cache_space import clear, free, sizes
from actrec.storage.files import cache_folder


def main(args: Namespace) -> int:
    if args.clear:
        freed = sizes().total()
        clear()
        say(f"Deleted {decimal(freed)}.")
    held = sizes()
    if args.json:
        print(json.dumps({"folder": str(cache_folder()), "bytes": held.total(), "kinds": held, "free": free()}))
    else:
        print(f"{cache_folder()} holds {decimal(held.total())}, and {decimal(free())} is free.")
        print(*(f"  {kind:10}{decimal(size):>10}" for kind, size in held.items()), sep="\n")
    return 0
