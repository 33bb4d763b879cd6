"""Tiny datasets in the real layouts, with the real quirks. Each writer returns the folder that it filled.

A figure raises a limb that depends on the class, in a picture whose colour does too. No two clips are alike.
"""

import json
import zlib
from itertools import product

import av
import cv2
import numpy as np
from scipy.io import savemat

from actrec.layouts import KINECT20, KINECT25, OPENNI15, PENN13

WIDTH, HEIGHT = 64, 48
CENTRE = {"pelvis": 0.0, "spine": 0.25, "thorax": 0.5, "neck": 0.58, "head": 0.7}
SIDE = {
    **{"shoulder": (0.18, 0.48), "elbow": (0.22, 0.22), "wrist": (0.24, 0.0), "hand": (0.24, -0.07)},
    **{"index": (0.24, -0.12), "thumb": (0.21, -0.08)},
    **{"hip": (0.1, -0.03), "knee": (0.11, -0.45), "ankle": (0.11, -0.85), "foot": (0.13, -0.9)},
}
MOVING = (("left", "elbow wrist hand"), ("right", "elbow wrist hand"), ("right", "knee ankle foot"))


def figure(layout, action, name, frames=None):
    """Give (frames, joints, 3) in a Kinect's metres: facing the camera, so the left has the smaller x."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    frames = frames or int(random.integers(8, 13))
    joints = np.zeros((frames, len(layout), 3))
    moving_side, moving_parts = MOVING[action % 3]
    for index, joint in enumerate(layout):
        side, _, part = joint.partition("_")
        x, y = SIDE[part] if part else (0, CENTRE[joint])
        joints[:, index, :2] = -x if side == "left" else x, y
        if side == moving_side and part in moving_parts.split():
            joints[:, index, 1] += np.linspace(0, 0.5, frames)
    place = random.uniform((-0.4, -0.1, 2.6), (0.4, 0.1, 3.2))
    return (joints + place + random.normal(0, 0.01, joints.shape)).round(4)


def fractions(world, focal=531.15):
    """Where a Kinect's colour picture shows the joints, from 0 to 1."""
    return 0.5 + focal * world[..., :2] / world[..., 2:] / (640, -480)


def pictures(world, action, name):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    scene = cv2.resize(random.integers(0, 110, (6, 8, 3), dtype=np.uint8), (WIDTH, HEIGHT))
    scene[..., action % 3] += 100
    frames = np.repeat(scene[None], len(world), axis=0)
    for frame, points in zip(frames, fractions(world) * (WIDTH, HEIGHT), strict=True):
        for x, y in points.astype(int).tolist():
            cv2.circle(frame, (x, y), 1, (255, 255, 255), -1)
    return frames


def write_text(path, lines, newline="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8", newline=newline)
    return path


def write_video(path, action, world=None):
    world = figure(KINECT20, action, path.name) if world is None else world
    return encode(path, pictures(world, action, path.name))


def encode(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg1video" if path.suffix == ".mpg" else "mpeg4", rate=30)
        stream.height, stream.width, stream.thread_count = *frames[0].shape[:2], 1
        for picture in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return path


def write_frames(folder, names, action, world):
    folder.mkdir(parents=True, exist_ok=True)
    for name, picture in zip(names, pictures(world, action, str(folder.parts[-2:])), strict=True):
        cv2.imwrite(str(folder / name), picture[..., ::-1])


def write_depth(path):
    cv2.imwrite(str(path), np.full((HEIGHT // 2, WIDTH // 2), 2500, np.uint16))


def _numbers(values, separator=" "):
    return separator.join(f"{value:.7g}" for value in values)


def write_ucf11(root, suffix=".avi"):
    """24 clips: 3 classes, 4 groups, 2 clips each. A file's name is not its class."""
    home = root / ("action_youtube_naudio" if suffix == ".avi" else "UCF11_updated_mpg")
    classes = {"basketball": "shooting", "golf_swing": "golf", "walking": "walk_dog"}
    for (action, (label, stem)), group, clip in product(enumerate(classes.items()), range(1, 5), (1, 2)):
        name = f"v_{stem}_{group:02}"
        write_video(home / label / name / f"{name}_{clip:02}{suffix}", action)
        write_text(home / label / "Annotation" / f"{name}_{clip:02}.xgtf", ["<viper/>"])
    return root


def write_hmdb51(root):
    """21 clips: 3 classes of 7. Each split trains on 4 of a class, tests on 2 and leaves 1 out."""
    sources = ["(HQ)_Tips!_#1", "(HQ)_Tips!_#1", "A&B_[live]", "300+_Yards;~@", "April_09", "TheFilm", "x"]
    sides = {1: "1111220", 2: "2211011", 3: "1122110"}
    for action, label in enumerate(("brush_hair", "climb", "climb_stairs")):
        names = [f"{source}_{label}_f_nm_np1_fr_med_{take}.avi" for take, source in enumerate(sources)]
        for name in names:
            write_video(root / "hmdb51_org" / label / name, action)
        for split, marks in sides.items():
            lines = [f"{name} {mark} " for name, mark in zip(names, marks, strict=True)]
            write_text(root / "testTrainMulti_7030_splits" / f"{label}_test_split{split}.txt", [*lines, ""])
    return root


def write_hollywood2(root):
    """15 training and 6 test clips of 3 classes. Every fourth clip shows the next class too."""
    for side, clips in (("train", 15), ("test", 6), ("autotrain", 2)):
        names = [f"actionclip{side}{number + 1:05}" for number in range(clips)]
        for number, name in enumerate(names):
            write_video(root / "AVIClips" / f"{name}.avi", number)
        write_text(root / "ClipSets" / f"actions_{side}.txt", [f"{name}  0" for name in names])
        for action, label in enumerate(("AnswerPhone", "HugPerson", "Kiss")):
            shown = [n % 3 == action or (n % 4 == 3 and (n + 1) % 3 == action) for n in range(clips)]
            lines = [f"{name}  {1 if yes else -1}" for name, yes in zip(names, shown, strict=True)]
            write_text(root / "ClipSets" / f"{label}_{side}.txt", [*lines, ""])
    return root


def write_penn_action(root, rgb=True):
    """12 training and 6 test clips of 3 classes. The labels are in the skeleton files, so those stay."""
    (root / "labels").mkdir(parents=True, exist_ok=True)
    for number in range(18):
        name, action = f"{number + 1:04}", number // 6
        world = figure(PENN13, action, name)
        points = fractions(world) * (WIDTH, HEIGHT)
        visible = np.ones(points.shape[:2], np.uint8)
        visible[:, -1] = 0  # hidden, and placed all the same
        visible[1, 3], points[1, 3] = 0, 1  # hidden and parked
        if number == 0:
            visible[2], points[2] = 0, 1
        points = points.astype(np.uint8 if number % 2 else float)
        fields = {
            "action": ("baseball_pitch", "bowl", "squat")[action],
            "pose": "front",
            "x": points[..., 0],
            "y": points[..., 1],
            "visibility": visible,
            "train": -1 if number % 3 == 2 else 1,
            "bbox": np.zeros((len(world) - (number == 4), 4)),
            "dimensions": [HEIGHT, WIDTH, len(world)],
            "nframes": np.uint8(len(world)),
        }
        savemat(root / "labels" / f"{name}.mat", fields, do_compression=True)
        if rgb:
            write_frames(root / "frames" / name, [f"{n + 1:06}.jpg" for n in range(len(world))], action, world)
    return root


def ntu_lines(frames):
    """`frames` holds, for each frame, a dictionary of (25, 3) bodies by id."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body, world in bodies.items():
            lines += [f"{body} 0 1 1 1 1 0 0.02764709 0.05745083 2", "25"]
            for point, at in zip(world, fractions(world), strict=True):
                turn = (-0.2121392, 0.04946871, 0.9706533, -0.1019027)
                lines.append(_numbers([*point, *at * (512, 424), *at * (1920, 1080), *turn, 2]))
    return [*lines, ""]


def write_ntu(root, rgb=True, skeletons=True):
    """24 clips: 3 classes (one of two people), 4 subjects, 2 cameras. Two more are empty; one is listed."""
    first, second, ghost = (72057594037931101 + n for n in range(3))  # one number, as floats
    clips = product(enumerate((1, 23, 55)), (1, 2, 3, 6), (1, 2))
    for number, ((action, code), subject, camera) in enumerate(clips):
        name = f"S001C{camera:03}P{subject:03}R001A{code:03}"
        world = figure(KINECT25, action, name)
        frames = [{first: body} for body in world]
        if code == 55:
            other = figure(KINECT25, 0, name + "b", len(world))[0] + (0.9, 0, 0.5)
            frames = [
                {second: other, **bodies} if n % 2 else {**bodies, second: other} for n, bodies in enumerate(frames)
            ]
        elif number % 3 == 0:
            chair = world[0] * (2, 0.3, 1) + (1, -0.6, 0.5)
            frames = [{ghost: chair, **bodies} for bodies in frames]
        if number % 4 == 1:
            frames[0] = {}
        if skeletons:
            newline = "\r\n" if number % 2 else "\n"
            write_text(root / "nturgb+d_skeletons" / f"{name}.skeleton", ntu_lines(frames), newline)
        if rgb:
            write_video(root / "nturgb+d_rgb" / f"{name}_rgb.avi", action, world)
    empty = ("S001C002P001R002A001", "S001C002P002R002A001")
    for name in empty:
        if skeletons:
            write_text(root / "nturgb+d_skeletons" / f"{name}.skeleton", ntu_lines([{}] * 8))
        if rgb:
            write_video(root / "nturgb+d_rgb" / f"{name}_rgb.avi", 0)
    header = ["1 of the samples has missing skeleton data.", "Please ignore it.", ""]
    write_text(root / "NTU_RGBD_samples_with_missing_skeletons.txt", [*header, empty[0], ""])
    return root


def _nw_ucla_clips():
    for (action, code), subject, view in product(enumerate((1, 8, 12)), (1, 2, 3), (1, 2, 3)):
        name = f"a{code:02}_s{subject:02}_e00"
        yield action, name, view, figure(KINECT20, action, f"{name}{view}")


def write_nw_ucla(root):
    """27 clips in the JSON form: 3 classes, 3 subjects, 3 views. The first has one frame."""
    for number, (action, name, view, world) in enumerate(_nw_ucla_clips()):
        skeletons = (world if number else world[:1]).tolist()
        content = {"file_name": f"{name}_v{view:02}", "skeletons": skeletons, "label": (1, 7, 10)[action]}
        write_text(root / "all_sqe" / f"{name}_v{view:02}.json", [json.dumps(content)])
    return root


def write_nw_ucla_original(root, rgb=True, skeletons=True):
    """The same 27 clips, a file a frame. Frame 2 is empty, 3 is missing, and 4 has a second body."""
    for action, name, view, world in _nw_ucla_clips():
        folder = root / "multiview_action" / f"view_{view}" / name
        stamps = [(95 + n, 1_000_000 + 33_000 * n) for n in range(len(world))]  # 99 comes before 100
        stems = [f"frame_{number}_tc_{time}" for number, time in stamps]
        write_text(folder / "fileList.txt", [*(f"{number} {time}" for number, time in stamps), ""])
        for n, (stem, body) in enumerate(zip(stems, world, strict=True)):
            bodies = [body + np.array([1.2, 0, 0.5]), body] if n == 4 else [body]
            rows = [_numbers([*point, 2 - (j == 7)], ",") for joints in bodies for j, point in enumerate(joints)]
            if skeletons and n != 3:
                write_text(folder / f"{stem}_skeletons.txt", [] if n == 2 else [str(len(bodies)), *rows, ""])
            write_depth(folder / f"{stem}_depth.png")
        if rgb:
            write_frames(folder, [f"{stem}_rgb.jpg" for stem in stems], action, world)
    return root


def msr_lines(frames):
    """`frames` holds, for each frame, a list of (20, 3) bodies."""
    lines = [f"{len(frames)} 20"]
    for bodies in frames:
        lines.append(str(40 * len(bodies)))
        for world in bodies:
            for point, at in zip(world, fractions(world, focal=571.26), strict=True):
                lines += [_numbers([*point, 1]), _numbers([*at, 8000 * point[2], 0])]
    return [*lines, ""]


def write_msr_daily(root, rgb=True, skeletons=True):
    """24 clips: 3 classes, 4 subjects, 2 takes. Second takes have a frame of two bodies, and end on none."""
    for (action, code), subject, take in product(enumerate((1, 8, 16)), range(1, 5), (1, 2)):
        name = f"a{code:02}_s{subject:02}_e{take:02}"
        world = figure(KINECT20, action, name)
        frames = [[body] for body in world]
        if take == 2:
            frames[3], frames[-1] = [world[3] + (1.2, 0, 0.5), world[3]], []
        if skeletons:
            write_text(root / f"{name}_skeleton.txt", msr_lines(frames), "\r\n")
        if rgb:
            write_video(root / f"{name}_rgb.avi", action, world)
    return root


def cad60_lines(world, confidence=None):
    """The file has millimetres, x the other way round, and left and right exchanged."""
    confidence = np.ones(world.shape[:2]) if confidence is None else confidence
    order = [0, 1, 2, 5, 6, 3, 4, 9, 10, 7, 8, 12, 11, 14, 13]
    lines = []
    for frame, (points, sure) in enumerate(zip(world * (-1000, 1000, 1000), confidence, strict=True), 1):
        row = [frame]
        for place, joint in enumerate(order):
            row += [1, 0, 0, 0, 1, 0, 0, 0, 1, 1] * (place < 11) + [*points[joint], sure[joint]]
        lines.append(_numbers(row, ",") + ",")
    return [*lines, "END"]


def write_cad60(root, rgb=True, skeletons=True):
    """16 clips: 4 subjects, 3 classes, one of them twice. Each subject has an unlabelled clip too."""
    labels = ("drinking water", "cooking (chopping)", "still", "drinking water", None)
    for subject in range(1, 5):
        folder, lines = root / f"data{subject}", []
        for action, label in enumerate(labels):
            name = f"051{subject}16{action:02}00"
            world = figure(OPENNI15, action, name)
            confidence = np.ones(world.shape[:2])
            confidence[:, -2:] = 0
            if label:
                lines.append(f"{name},{label},")
            if skeletons:
                write_text(folder / f"{name}.txt", cad60_lines(world, confidence))
            if rgb:
                numbers = range(1, len(world) + 1)
                write_frames(folder / name, [f"RGB_{n}.png" for n in numbers], action, world * (-1, 1, 1))
                for number in numbers:
                    write_depth(folder / name / f"Depth_{number}.png")
        ending = [lines[-1], "END", ""] if subject == 2 else [lines[-1].rstrip(",")]
        write_text(folder / "activityLabel.txt", lines[:-1] + ending)
    return root
