"""Make docs/demo.gif: two of the demo's figures that the model has not seen, through `actrec timeline`.

python -m benchmarks.demo_gif
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from actrec import cli, read_frames
from benchmarks.footage import write_video
from data_modules.demo.figures import ACTIONS, LAYOUT
from data_modules.demo.scenes import FPS, WIDTH, Actor, film

GIF = Path(__file__).parents[1] / "docs" / "demo.gif"
SCRIPTS = {100: ("wave", "squat", "lift ball"), 101: ("march", "star jump", "raise arms")}  # by the actor's seed
_STEP, _COLOURS = 3, 96  # of the frames and of the palette, to keep the file small


def write_scene(video: Path) -> Path:
    people = []
    for side, (seed, actions) in enumerate(SCRIPTS.items()):
        actor = Actor.random(np.random.default_rng(seed))
        takes = [film(ACTIONS[action], actor, np.random.default_rng(seed)) for action in actions]  # in one place
        frames, world, image = map(np.concatenate, zip(*takes, strict=True))
        people.append((frames, world, image + np.array([side * WIDTH, 0])))
    frames, world, image = zip(*people, strict=True)
    np.savez(video.with_suffix(".npz"), joints=LAYOUT, world=world, image=image)
    return write_video(video, np.concatenate(frames, 2), FPS)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, movie = Path(scratch, "run"), Path(scratch, "rendered.mp4")
        small = ["--data.actors=9", "--branches.deep_temporal=null", "--branches.graph=null", "--branches.pcnn=null"]
        scene = write_scene(Path(scratch, "scene.mp4"))
        for command in (
            ["experiment", "demo", "--out", run, "--no-report", "--workers=1", *small],
            ["timeline", run, scene, "--per-person", "--render", movie],
        ):
            if status := cli.run(list(map(str, command))):
                raise SystemExit(status)
        frames = read_frames(movie)[::_STEP]
    palette = Image.fromarray(np.concatenate(frames[::4])).quantize(_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=2)
    first, *rest = (Image.fromarray(rgb).quantize(palette=palette, dither=Image.Dither.NONE) for rgb in frames)
    first.save(GIF, save_all=True, append_images=rest, duration=1000 * _STEP // FPS, loop=0)
    print(f"{GIF}: {GIF.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
