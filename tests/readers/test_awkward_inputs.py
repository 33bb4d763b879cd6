"""Kinds of input that people bring, each with its right answer. The files in faults/ are synthetic."""

import io
import json
import re
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from actrec import read_frames
from actrec.errors import BadFile
from actrec.layouts import COCO17, KINECT20
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video
from actrec.readers.video.stream import VideoSource
from data_modules import Folder
from tests.readers.test_video import draw, drawn
from tests.running import actrec

FAULTS = Path(__file__).parents[1] / "faults"
PQ, HLG = 16, 18


def streamed(path):
    """The frames as `timeline` reads them."""
    return np.stack([frame.rgb for frame in VideoSource.parse(str(path)).frames(960)])


def clock(path):
    return [frame.seconds for frame in VideoSource.parse(str(path)).frames(960)]


both_readers = pytest.mark.parametrize("read", [read_frames, streamed])


def encode(target, frames, codec="libx264", form=None, first=0, sound=None, **settings):
    """At 20 fps, from the second `first`. `sound` is the second at which silence starts, and that at which it ends."""
    frames = list(frames)
    with av.open(target, "w", form) as container:
        stream = container.add_stream(codec, 20, {"threads": "1", "g": "20", "x265-params": "log-level=none"})
        stream.codec_context.width, stream.codec_context.height = frames[0].shape[1::-1]
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if sound:
            audio = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * (sound[1] - sound[0])), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 8000 * sound[0]
            container.mux([*audio.encode(silence), *audio.encode()])
        for index, rgb in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(rgb, "rgb24" if rgb.dtype == np.uint8 else "rgb48le")
            if "colorspace" in settings:
                picture = picture.reformat(format=settings["pix_fmt"], dst_colorspace="ITU709", dst_color_range=1)
            picture.pts, picture.time_base = 20 * first + index, Fraction(1, 20)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return target


def skeleton_of(folder, values, suffix, layout=COCO17):
    path = folder / f"clip{suffix}"
    if suffix == ".npy":
        np.save(path, values)
    else:
        scores = {"confidence": values[..., 2]} if values.shape[-1] == 3 else {}
        np.savez(path, joints=layout, image=values[..., :2], **scores)
    return read_skeleton(path, layout)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_coco_flags_are_visibility(tmp_path, suffix):
    values = np.load(FAULTS / "coco-visibility/data/wave/take2.npy")
    values[0, 5, 2] = 0  # not labelled, wherever it was left
    skeleton = skeleton_of(tmp_path, values, suffix)
    assert skeleton.world is None
    assert set(skeleton.confidence.flat) == {0, 0.5, 1}
    np.testing.assert_array_equal(skeleton.confidence[0], values[..., 2] / 2)
    np.testing.assert_array_equal(skeleton.image[0, 1:], values[1:, :, :2])


def test_a_kinect_tracking_state_is_a_flag_too(tmp_path):
    values = np.random.default_rng(0).uniform(1, 3, (4, 20, 4))
    values[..., 3] = [0, 1, *[2] * 18]
    assert skeleton_of(tmp_path, values, ".npy", KINECT20).confidence[0, 0, :3].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(("mark", "score"), [(-1, None), (-1, -1), (-1, 0), (-1, 0.9), (-9999, -9999), (50, -1)])
def test_a_joint_marked_as_lost_is_missing(tmp_path, suffix, mark, score):
    values = np.load(FAULTS / "minus-one-joints/clip.npy")
    present = (values > 0).all(axis=-1)
    assert np.flatnonzero(~present[:, 9]).tolist() == list(range(10, 20))
    values[10:20, 9] = mark
    if score is not None:
        values = np.dstack([values, np.full(values.shape[:2], 0.9)])
        values[10:20, 9, 2] = score
    skeleton = skeleton_of(tmp_path, values, suffix)
    assert skeleton.world is None
    np.testing.assert_array_equal(skeleton.confidence[0] > 0, present)


def test_lost_joints_leave_the_others_as_they_are(tmp_path):
    world = np.random.default_rng(0).uniform(-1, 1, (4, 20, 3))
    world[:, 0], world[1], world[2, 5], world[3, 5] = 0, -1, -1, (-1, -1, 0.5)
    assert skeleton_of(tmp_path, world, ".npy", KINECT20).confidence[0].sum(axis=1).tolist() == [20, 0, 19, 20]
    fractions = np.full((4, 17, 2), 0.5)
    fractions[:, 3], fractions[1, 9] = 0, -999
    skeleton = skeleton_of(tmp_path, fractions, ".npy")
    assert (skeleton.image_size, skeleton.confidence[0].sum(axis=1).tolist()) == ((1, 1), [16, 15, 16, 16])


def test_a_picture_that_starts_after_the_sound_is_cut_by_a_players_clock():
    path = FAULTS / "picture-starts-late/take2.mp4"
    parts = Video(path, 1, 3), Video(path, 3, 5)
    assert [(part.first, len(part), part.duration, part.times[0]) for part in parts] == [(0, 40, 2, 0), (40, 40, 2, 0)]
    assert clock(path) == pytest.approx(1 + np.arange(80) / 20)


@pytest.mark.parametrize("suffix", [".mkv", ".ts", ".flv"])
def test_both_readers_keep_a_players_clock_in_other_containers(tmp_path, suffix):
    path = encode(tmp_path / f"a{suffix}", map(draw, range(40)), first=12, sound=(10, 14))
    video = Video(path)
    assert video.offset == pytest.approx(2, abs=0.13)  # the sound's encoder starts a packet early
    assert clock(path) == pytest.approx(video.offset + video.times, abs=1e-4)
    assert drawn(Video(path, video.offset + 1).read([0])) == [20]


@pytest.mark.parametrize("suffix", [None, ".webm", ".ts", ".flv"])
def test_time_stamps_from_the_wall_clock(tmp_path, suffix):
    path = FAULTS / "late-clock/wallclock.mkv"
    if suffix:
        first, codec = 1_700_000_000 if suffix != ".flv" else 1_000_000, "libvpx" if suffix == ".webm" else "libx264"
        path = encode(tmp_path / f"a{suffix}", map(draw, range(40)), codec, first=first)
    assert (len(read_frames(path)), Video(path).duration, Video(path, 1).first) == (40, pytest.approx(2), 20)
    assert clock(path) == pytest.approx(np.arange(40) / 20, abs=1e-4)


def pictures(folder, names):
    for pattern, indices in names.items():
        for number, index in enumerate(indices, 1):
            Image.fromarray(draw(index)).save(folder / pattern.format(number))
    return folder


@both_readers
@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("img_{:05}.jpg", ["flow_x_{:05}.jpg", "flow_y_{:05}.jpg"]),
        ("{:05}.jpg", ["x_{:05}.jpg", "y_{:05}.jpg"]),
        ("yoga_flow_{}.jpg", ["yoga_flow_{}_depth.png", "yoga_flow_{}_rendered.png", "cover.jpg"]),
        ("frame-{}.color.png", ["frame-{}.anything.png"]),
        ("pose{}.png", ["folder.jpg"]),
    ],
)
def test_other_pictures_beside_the_frames_are_not_frames(tmp_path, read, frames, others):
    folder = pictures(tmp_path, {frames: range(20)} | dict.fromkeys(others, [99] * 19))
    assert drawn(read(folder)) == list(range(20))


@pytest.mark.parametrize("names", [("left_{}.jpg", "right_{}.jpg"), ("{}.jpg", "{}.png")])
def test_two_sequences_in_a_folder_are_refused(tmp_path, names):
    with pytest.raises(BadFile, match=r"more than one sequence.*a folder of its own"):
        read_frames(pictures(tmp_path, dict.fromkeys(names, range(3))))


@both_readers
def test_pq_video_looks_like_ordinary_video(read):
    assert np.abs(read(FAULTS / "hdr/pq.mp4").astype(int) - read(FAULTS / "hdr/sdr.mp4")).mean() < 3


@both_readers
@pytest.mark.parametrize(("transfer", "signals"), [(PQ, [0, 0.38, 0.58, 0.66, 0.75]), (HLG, [0, 0.38, 0.75, 0.87, 1])])
def test_hdr_reference_levels(tmp_path, read, transfer, signals):
    """Black, a grey card and white, as BT.2408 places them, and two highlights. The card gives 26 of 203 cd/m²."""
    bars = np.tile((np.array(signals) * 65535).astype(np.uint16).repeat(16)[:, None], (16, 1, 3))
    colour = {"pix_fmt": "yuv420p10le", "color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    black, card, white, bright, peak = read(encode(tmp_path / "a.mp4", [bars], **colour))[0, 8, 8::16, 1].tolist()
    assert (black, card) == (0, pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=2))
    assert 235 < white < bright < peak


@both_readers
@pytest.mark.parametrize(
    ("suffix", "codec", "form"),
    [(".264", "libx264", "h264"), (".h265", "libx265", "hevc"), (".m2v", "mpeg2video", None), (".mjpg", "mjpeg", None)],
)
def test_bare_streams(tmp_path, read, suffix, codec, form):
    pixels = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    assert drawn(read(encode(tmp_path / f"a{suffix}", map(draw, range(9)), codec, form, pix_fmt=pixels))) == [*range(9)]


def joined(path, *parts):
    """Transport streams end to end. Each part is a picture, and the shape of its pixels."""
    streams = (encode(io.BytesIO(), [rgb] * 3, form="mpegts", sample_aspect_ratio=shape) for rgb, shape in parts)
    path.write_bytes(b"".join(each.getvalue() for each in streams))
    return path


@both_readers
@pytest.mark.parametrize("kind", ["video", "folder"])
def test_a_frame_of_another_shape_is_padded(tmp_path, read, kind):
    wide, tall = np.full((48, 64, 3), 255, np.uint8), np.full((64, 48, 3), 255, np.uint8)
    if kind == "video":
        path = joined(tmp_path / "a.ts", (wide, Fraction(1)), (tall, Fraction(1)))
    else:
        Image.fromarray(wide).save((path := tmp_path) / "1.png")
        Image.fromarray(tall).save(path / "2.png")
    first, *_, last = read(path)[..., 0] > 128
    assert first.all()
    assert (last == [False] * 14 + [True] * 36 + [False] * 14).all()


@both_readers
def test_a_phone_turned_midway(read):
    frames = read(FAULTS / "turned-midway/clip.ts")
    assert frames.shape == (80, 192, 256, 3)
    assert np.flatnonzero(frames[-1].any(axis=(0, 2))).tolist() == list(range(56, 200))


@both_readers
def test_fewer_and_wider_pixels_are_the_same_shape(tmp_path, read):
    wide, narrow = np.full((48, 64, 3), 255, np.uint8), np.full((48, 32, 3), 255, np.uint8)
    assert read(joined(tmp_path / "a.ts", (wide, Fraction(1)), (narrow, Fraction(2)))).min() > 250


def inspected(capsys, *options):
    assert actrec("inspect", "folder", *options, "--json") == 0
    return json.loads(capsys.readouterr().out)


def manifest(folder, heading, *rows):
    (folder / "list.csv").write_text("\n".join([f"path,label,{heading}", *rows]))
    return [f"--data.manifest={folder / 'list.csv'}"]


def test_bare_streams_in_class_folders_are_clips(capsys):
    found = inspected(capsys, "--data.root", FAULTS / "raw-stream/data")
    assert (found["per_class"], found["seconds"]["min"], found["problems"]) == ({"squat": 2, "wave": 2}, 2, [])


def test_a_manifest_on_a_players_clock(capsys):
    found = inspected(capsys, "--data.manifest", FAULTS / "picture-starts-late/clips.csv")
    assert (found["clips"], set(found["seconds"].values()), found["problems"]) == (6, {2}, [])


def test_a_timeline_on_a_players_clock(capsys, tmp_path):
    stored = Path(__file__).parents[1] / "stored_run"
    frames = read_frames(stored / "actor02_take0.mp4")
    spans = []
    for first in (0, 2):
        video = encode(tmp_path / f"{first}.mp4", frames, first=first, sound=(0, 5))
        shutil.copy(stored / "actor02_take0.npz", video.with_suffix(".npz"))
        assert actrec("timeline", stored / "run", video, "--json", "--threshold=0.01") == 0
        segments = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        spans.append([min(each["start"] for each in segments), max(each["end"] for each in segments)])
    assert spans[1] == pytest.approx(np.add(spans[0], 2), abs=0.01)


def test_frame_numbers_are_refused_as_seconds_and_read_as_frames(capsys):
    options = "--data.manifest", FAULTS / "end-past-video/clips.csv"
    problems = inspected(capsys, *options)["problems"]
    assert [each["cause"] for each in problems] == ["it lasts 2 s, and a clip of it is to end at 40 s"] * 4
    assert re.search("--data.time_unit frames or --data.time_unit milliseconds", problems[0]["remedy"])
    found = inspected(capsys, *options, "--data.time_unit=frames")
    assert (found["clips"], set(found["seconds"].values()), found["problems"]) == (4, {2}, [])


@pytest.mark.parametrize("clip", ["end-past-video/wave2.mp4", "minus-one-joints/clip.npy"])
def test_only_a_rounded_end_may_pass_the_files_end(capsys, tmp_path, clip):
    def refused(*times):
        rows = manifest(tmp_path, "start,end", *(f"{FAULTS / clip},a,{each}" for each in times))
        return len(inspected(capsys, *rows, "--data.layout=coco17")["problems"])

    assert refused("0,1", "1,2.3") == 0
    assert refused("0,1", "0.5,1", "1,15") == 1
    assert refused("0,1", "1,20", "20,40") == 3  # the first fits by chance


@pytest.mark.parametrize(
    ("heading", "cells", "unit"),
    [
        ("start_frame,end_frame", ["1,20", "21,50"], None),
        ("Start (frames),End (frames)", ["0,19", "20,49"], None),
        ("start,end", [",20", "21.0,5E+01"], "frames"),
        ("start_ms,end_ms", ["1000,2000", "2000,3500"], None),
        ("start,end", ["0:01,2000", "2 s,3 500"], "milliseconds"),
        ("start,end", ["1000ms,2000 ms", "2,3.5"], None),
        ("start_frame,end_frame,start,end", ["7,8,1,2", "7,8,2,3.5"], None),
    ],
)
def test_times_in_other_units_give_the_same_frames(tmp_path, heading, cells, unit):
    manifest(tmp_path, heading, *(f"{FAULTS / 'picture-starts-late/take2.mp4'},a,{each}" for each in cells))
    clips = Folder(manifest=tmp_path / "list.csv", time_unit=unit).find().recordings
    parts = [Video(clip.video, clip.start, clip.end) for clip in clips]
    assert [(part.first, len(part)) for part in parts] == [(0, 20), (20, 30)]


def test_a_frame_that_the_video_lacks_is_refused(tmp_path):
    manifest(tmp_path, "start_frame,end_frame", f"{FAULTS / 'end-past-video/wave2.mp4'},a,1,2000")
    with pytest.raises(BadFile, match=r"line 2 reaches frame 2000, and .* has 40 frames"):
        Folder(manifest=tmp_path / "list.csv").find()
