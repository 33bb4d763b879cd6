"""The video reader. Each file in awkward_video/ draws its own index and orientation on every frame.

A frame is 4 rows of 8 cells. Row 0 is `SWATCHES`, rows 1 and 2 are the index in binary (white is 1, the high
bit first), and row 3 has black ends, so only the top left corner is white.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from actrec.errors import ActrecError, BadFile
from actrec.readers.video import Video, read_frames
from actrec.readers.video.packets import open_container
from actrec.readers.video.pixels import to_rgb
from actrec.readers.video.video_file import VideoFile

FOLDER = Path(__file__).parents[1] / "awkward_video"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
GOOD = [name for name, metadata in EXPECTED.items() if "refuse" not in metadata]
PLAIN = FOLDER / "h264_plain.mp4"
SWATCHES = np.array([[255] * 3, [200, 40, 40], [40, 200, 40], [40, 40, 200], *([g] * 3 for g in (32, 224, 128, 0))])


def cells(rgb):
    rows = ((np.arange(4) + 0.5) * rgb.shape[0] / 4).astype(int)
    columns = ((np.arange(8) + 0.5) * rgb.shape[1] / 8).astype(int)
    return rgb[np.ix_(rows, columns)].astype(int)


def drawn(frames):
    """Give the index drawn on each frame, which must be upright."""
    bits = np.array([cells(rgb).mean(axis=2) > 128 for rgb in frames])
    assert (bits[:, [0, 0, 3, 3], [0, 7, 0, 7]] == [True, False, False, False]).all()
    return (bits[:, 1:3].reshape(-1, 16) @ 2 ** np.arange(15, -1, -1)).tolist()


def draw(index):
    grid = np.zeros((4, 8, 3), np.uint8)
    grid[0] = SWATCHES
    grid[1:3] = 255 * ((index >> np.arange(15, -1, -1)) & 1).reshape(2, 8, 1)
    return grid.repeat(16, axis=0).repeat(16, axis=1)


def write(path, frames, codec="libx264", container_options=None, turn=None, **options):
    frames = list(frames)
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 30, options={"g": "20", "threads": "1", **options})
        stream.height, stream.width, _ = frames[0].shape
        if turn:
            stream.set_display_rotation(*turn)
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb))))
        container.mux(stream.encode())
    return path


def spoil(path, packet_number):
    """Overwrite the second half of one packet, and leave the container whole."""
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux(video=0))[packet_number])
    half = len(packet) // 2
    path.write_bytes(path.read_bytes().replace(packet, packet[:half] + bytes(len(packet) - half), 1))


@pytest.mark.parametrize("name", GOOD)
def test_awkward_file_reads_as_a_player_shows_it(name):
    metadata, video = EXPECTED[name], Video(FOLDER / name)
    count, first = metadata["frames"], metadata["first_index"]
    frames = read_frames(FOLDER / name)
    video.check()

    assert frames.dtype == np.uint8
    assert frames.shape == (count, metadata["height"], metadata["width"], 3)
    assert drawn(frames) == list(range(first, first + count))
    assert (len(video), video.total, video.size) == (count, count, (metadata["width"], metadata["height"]))
    assert video.duration == pytest.approx(metadata["duration"], abs=0.002)
    times = metadata.get("times") or np.arange(count) / metadata["fps"]
    assert video.times == pytest.approx(times, abs=0.001)
    assert video.at(times).tolist() == list(range(count))
    if not metadata.get("greyscale"):
        assert np.abs(cells(frames[-1])[0] - SWATCHES).max() <= 10

    sparse = np.random.default_rng(0).integers(count, size=9).tolist()
    for indices in ([count - 1, 0, 0, *sparse], *([i] for i in range(count) if i % 30 in (0, 1, 28, 29))):
        assert np.array_equal(video.read(indices), frames[indices])
    small = video.read(sparse, max_side=80)
    assert max(small.shape[1:3]) == 80
    assert drawn(small) == [first + i for i in sparse]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bad_no_moov.mp4", "cut short"),
        ("bad_truncated.avi", "cut short"),
        ("bad_empty.mp4", "empty"),
        ("bad_text.mp4", "not a video"),
        ("bad_audio_only.mp4", "no video stream"),
        ("absent.mp4", "no such file"),
    ],
)
def test_bad_file_is_refused_on_opening(name, cause):
    with pytest.raises(BadFile, match=name) as caught:
        Video(FOLDER / name)
    assert cause in caught.value.cause


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "flv"])
@pytest.mark.parametrize("between_packets", [False, True])
def test_file_cut_short_is_refused(tmp_path, suffix, between_packets):
    index_first = {"movflags": "faststart"} if suffix == "mp4" else None
    path = write(tmp_path / f"a.{suffix}", map(draw, range(60)), container_options=index_first)
    assert len(Video(path)) == 60
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[40]
    path.write_bytes(path.read_bytes()[: packet.pos + (0 if between_packets else packet.size // 2)])
    with pytest.raises(BadFile, match="cut short"):
        Video(path)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")]
)
def test_late_part_is_read_without_decoding_the_damaged_start(tmp_path, name, codec):
    path = write(tmp_path / name, map(draw, range(120)), codec)
    whole = path.read_bytes()
    if name == "a.ts":  # a transport stream splits its packets, so spoil the bytes in place
        with av.open(str(path)) as container:
            at = [p.pos for p in container.demux(video=0) if p.is_keyframe][1] + 188
        path.write_bytes(whole[: at + 60] + b"\xff" * 100 + whole[at + 160 :])
    else:
        spoil(path, 20)
    assert drawn(Video(path, start=3).read([0, 29, 7])) == [90, 119, 97]
    with pytest.raises(BadFile, match="damaged"):
        Video(path).check()
    with pytest.raises(BadFile, match="damaged"):
        Video(path).read([25])


def test_recording_that_starts_between_key_frames(tmp_path):
    path = write(tmp_path / "a.ts", map(draw, range(60)), sc_threshold="0")
    with av.open(str(path)) as container:
        cut = list(container.demux(video=0))[8].pos
    path.write_bytes(path.read_bytes()[cut:])
    assert drawn(read_frames(path)) == list(range(20, 60))
    assert drawn(read_frames(path, [39, 0])) == [59, 20]


def test_joined_recordings_whose_clock_restarts(tmp_path):
    parts = [write(tmp_path / f"{i}.ts", map(draw, range(i, i + 30))).read_bytes() for i in (0, 30)]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    video = Video(tmp_path / "a.ts")
    assert video.duration == pytest.approx(2)
    assert drawn(video.read([5, 35, 59])) == [5, 35, 59]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix(tmp_path, degrees, mirrored):
    stored = np.rot90(np.fliplr(draw(5)) if mirrored else draw(5), -degrees // 90)
    assert drawn(read_frames(write(tmp_path / "a.mp4", [stored], turn=(degrees, mirrored)))) == [5]


def test_part():
    part = Video(FOLDER / "vfr.mp4", start=0.6, end=1.0)
    assert (len(part), part.first, part.total) == (4, 30, 90)
    assert part.times == pytest.approx([0, 0.1, 0.2, 0.3])
    assert part.duration == pytest.approx(0.4)
    assert part.at([-1, 0.09, 0.1, 9]).tolist() == [0, 0, 1, 3]
    assert drawn(part.read([3, 0])) == [33, 30]
    assert len(Video(PLAIN, start=2, end=99)) == 30


@pytest.mark.parametrize(("start", "end"), [(3, None), (2, 1), (1, 1), (None, 0), (0, float("nan"))])
def test_empty_part_is_refused(start, end):
    with pytest.raises(BadFile, match="no frame from"):
        Video(PLAIN, start, end)


@pytest.mark.parametrize(("indices", "message"), [([90], "0 to 89"), ([-1], "0 to 89"), ([0.5], "whole"), (3, "list")])
def test_bad_indices_are_refused(indices, message):
    with pytest.raises(ActrecError, match=message):
        read_frames(PLAIN, indices)


def test_no_indices_give_no_frames():
    assert read_frames(PLAIN, []).shape == (0, 96, 160, 3)


def test_scaling_is_antialiased_and_never_enlarges():
    stripes = np.zeros((300, 600, 3), np.uint8)
    stripes[:, ::2] = 255
    frame = av.VideoFrame.from_ndarray(stripes)
    small = to_rgb(frame, max_side=70)
    assert small.shape == (35, 70, 3)
    assert np.abs(small[:, 2:-2] - 127.5).max() < 4
    assert np.array_equal(to_rgb(frame, max_side=1000), stripes)


def test_limits(tmp_path):
    with pytest.raises(BadFile, match="limited to 4 GiB"):
        read_frames(PLAIN, np.zeros(100_000, int))
    Image.new("1", (8200, 4400)).save(tmp_path / "0.png")
    with pytest.raises(BadFile, match="8K"):
        Video(tmp_path)
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W8200 H4400 F30:1 Cmono\n")
    with pytest.raises(BadFile, match="8K"):
        Video(tmp_path / "a.y4m")


@pytest.mark.parametrize("name", ["concat:a.mp4", "take 1: wave.mp4", "clip%d.mp4", "-i.mp4", "no_suffix"])
def test_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PLAIN, name)
    assert drawn(read_frames(name, [7])) == [7]


def test_playlist_is_not_followed(tmp_path):
    shutil.copy(PLAIN, tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(BadFile, match="not a video"):
        Video(tmp_path / "a.mp4")


def test_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(BadFile, match="not an ordinary file"):
        Video(tmp_path / "a.mp4")


def test_threads_get_their_own_frames():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: drawn(Video(PLAIN).read([i, 89 - i], 64 + i)), range(16)))
    assert found == [[i, 89 - i] for i in range(16)]


def test_folder_of_frames(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise
    for i in range(11):
        Image.fromarray(np.rot90(draw(i))).save(tmp_path / f"Café {i}.{'JPG' if i % 2 else 'png'}", exif=exif)
    Image.fromarray(draw(11)[..., 1].astype(np.uint16) * 257).resize((256, 128)).save(tmp_path / "café 11.png")
    for litter in ("._Café 1.JPG", ".DS_Store", "Thumbs.db"):
        (tmp_path / litter).write_bytes(b"litter")
    video = Video(tmp_path)
    assert (video.size, video.duration) == ((128, 64), pytest.approx(0.4))
    assert drawn(read_frames(tmp_path)) == list(range(12))
    assert np.array_equal(video.read([2])[0], draw(2))
    assert cells(video.read([11])[0])[0, 6].tolist() == [128] * 3
    assert drawn(Video(tmp_path, start=0.2).read([1, 0], max_side=64)) == [7, 6]


def test_folder_with_depth_and_masks_gives_only_colour(tmp_path):
    for i in (9, 10):
        for kind, index in (("rgb.jpg", i), ("depth.png", 0), ("maskedrgb.jpg", 0)):
            Image.fromarray(draw(index)).save(tmp_path / f"frame_{i}_tc_{100 - i}_{kind}")
    assert drawn(read_frames(tmp_path)) == [9, 10]


def test_bad_folders(tmp_path):
    with pytest.raises(BadFile, match="no pictures"):
        Video(tmp_path)
    for i in range(2):
        Image.fromarray(draw(i)).save(tmp_path / f"{i}.jpg")
    with pytest.raises(BadFile, match="single picture"):
        Video(tmp_path / "0.jpg")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "1.jpg").read_bytes()[:-200])
    with pytest.raises(BadFile, match=r"1\.jpg: it cannot be read"):
        Video(tmp_path).check()


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_tags_that_are_not_utf8_do_no_harm(tmp_path, suffix):
    path = tmp_path / f"tagged{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30)
        stream.height, stream.width, _ = draw(0).shape
        container.metadata["title"] = stream.metadata["title"] = "CafX Noir"
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(draw(5))), *stream.encode()])
    assert b"CafX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"CafX", "Café".encode("latin-1")))
    assert drawn(read_frames(path)) == [5]


def test_reader_does_not_import_torch():
    code = "import sys, actrec.readers.video; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "surplus"), [("hmdb51", 1), ("ucf11_mpg", 0), ("ucf11", 0), ("weizmann", 0)])
def test_real_clips_match_plain_decoding(real_data, name, surplus):
    paths = sorted(p for p in real_data(name).rglob("*") if p.suffix in (".avi", ".mpg"))
    assert paths
    for path in paths[:: len(paths) // 6 + 1]:
        with open_container(str(path), {}) as container:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
        video = Video(path)
        assert len(video) == len(frames) + surplus
        assert np.array_equal(read_frames(path), frames)
        assert np.array_equal(video.read([len(video) - 1, 3, 17]), frames[[-1, 3, 17]])


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "libx264"), (".avi", "mpeg4")])
def test_decord_and_pyav_give_the_same_sparse_frames(tmp_path, suffix, codec):
    path = tmp_path / f"long{suffix}"
    texture = np.random.default_rng(0).integers(0, 255, (6, 10, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, {"bf": "0", "g": "40"})
        stream.height, stream.width = texture.shape[:2]
        for index in range(400):
            picture = np.roll(texture, (index // 7, index), (0, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    indices, file = np.array([3, 130, 281, 399]), VideoFile(path)
    assert file._suits_decord(indices, None)
    np.testing.assert_array_equal(file._by_decord(indices), read_frames(path)[indices])
    np.testing.assert_array_equal(read_frames(path, indices[::-1]), read_frames(path)[indices[::-1]])
