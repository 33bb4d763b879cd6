"""Print the CPU seconds that a loaded model takes for each video, on one thread, as JSON.

python benchmarks/per_clip.py RUN|mmaction2 VIDEO...

It imports only the library that it times, as MMAction2 lives in an environment of its own.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import torch

TSN = ".mim/configs/recognition/tsn/tsn_imagenet-pretrained-r50_8xb32-1x1x8-100e_kinetics400-rgb.py"


def mmaction2() -> Callable[[str], object]:
    """TSN ResNet-50 on 8 centre crops, its cheapest setting. Random weights cost what trained ones do."""
    sys.modules["mmaction.models.localizers.drn.drn"] = SimpleNamespace(DRN=None)  # its wheel lacks this module
    from mmaction.apis import inference_recognizer, init_recognizer
    from mmengine.dataset import Compose

    model = init_recognizer(Path(find_spec("mmaction").origin).parent / TSN, device="cpu")
    pipeline = Compose(model.cfg.val_pipeline)
    return lambda video: inference_recognizer(model, video, pipeline)


def actrec(run: str) -> Callable[[str], object]:
    from actrec import Recognizer

    return Recognizer.load(run).predict


def main() -> None:
    model, *videos = sys.argv[1:]
    torch.set_num_threads(1)
    predict = mmaction2() if model == "mmaction2" else actrec(model)
    predict(videos[0])
    seconds = []
    for video in videos:
        started = time.process_time()
        predict(video)
        seconds.append(time.process_time() - started)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
