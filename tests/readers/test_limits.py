"""Inputs past a stated limit are refused before anything of their size is made."""

import socket
import struct
import threading
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.io import savemat

from actrec.errors import BadFile
from actrec.layouts import COCO17
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video, read_frames
from actrec.readers.video.mp4 import claimed_frames
from actrec.readers.video.stream import VideoSource

AWKWARD = Path(__file__).parents[1] / "awkward_video"
HUGE_Y4M = b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(1000)


def text(content):
    return lambda path: path.write_text(content())


def hollow(*shape):
    return lambda path: np.lib.format.open_memmap(path, "w+", np.uint8, shape)


def packed(joints, *shape):
    return lambda path: np.savez_compressed(path, joints=np.full(joints, b"a"), world=np.zeros(shape, np.uint8))


def matlab(x):
    return lambda path: savemat(path, {"x": x()}, do_compression=True)


def frame_file(path):
    path.write_text("1 1\n")
    path.with_name("frame_1_tc_1_skeletons.txt").write_text("1\n" + "1," * 10**7)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.skeleton", text(lambda: "200001\n" + "00\n" * 10**6), "200,001 frames, and the limit is 200,000"),
        ("a.skeleton", text(lambda: "1\n11\n"), "11 bodies in a frame, and the limit is 10"),
        ("a_skeleton.txt", text(lambda: "200001 20\n" + "00\n" * 10**6), "200,001 frames"),
        ("a_skeleton.txt", text(lambda: "00 " * 10**7), "10,000 characters"),
        ("a.txt", text(lambda: "1," * 10**7), "10,000 characters"),
        ("fileList.txt", frame_file, "frame_1_tc_1_skeletons.txt passes the limit"),
        ("a.json", text(lambda: '{"skeletons": [' + "[]," * 6_000_000 + "[]]}"), "16 MiB"),
        ("a.npy", hollow(200_001, 17, 2), "200,001 frames"),
        ("a.npy", hollow(2, 10**7, 2), "10,000,000 joints, and the limit is 1,000"),
        ("a.npy", hollow(10, 200_000, 17, 3), "102,000,000 numbers"),
        ("a.npy", hollow(2**28, 1, 1), "256 MiB"),
        ("a.npz", packed(10**6, 1, 1, 3), "1,000,000 joints"),
        ("a.mat", matlab(lambda: np.zeros((10**6, 13), np.uint8)), "13,000,000 numbers in `x`"),
        ("a.mat", matlab(lambda: {"inner": np.zeros(10**7, np.uint8)}), "struct array"),
    ],
)
def test_a_skeleton_past_a_limit_is_refused_in_little_memory(tmp_path, name, write, cause):
    write(tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(BadFile, match=cause):
            read_skeleton(tmp_path / name, COCO17)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (32 if name.endswith(".mat") else 4) * 2**20  # SciPy unpacks a block to read a header


def test_endless_blank_lines_are_refused(tmp_path):
    (tmp_path / "a.skeleton").write_text("1\n0" + "\n" * 3_000_001)
    with pytest.raises(BadFile, match="3,000,000 lines"):
        read_skeleton(tmp_path / "a.skeleton")


def write_video(path, codec, pixels, seconds_apart=1):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 1, width=16, height=16, pix_fmt=pixels)
        for index in range(3):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = index * seconds_apart
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def overwrite(path, mark, offset, value):
    content = path.read_bytes()
    at = content.index(mark) + offset
    path.write_bytes(content[:at] + value + content[at + len(value) :])


def test_the_frames_that_an_mp4_claims_are_read_from_its_video_track():
    assert claimed_frames(AWKWARD / "audio_first.mp4") == len(Video(AWKWARD / "audio_first.mp4"))
    assert claimed_frames(AWKWARD / "bad_audio_only.mp4") == claimed_frames(AWKWARD / "h264.mkv") == 0


def test_a_claim_of_too_many_frames_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mov", "rawvideo", "rgb24")
    overwrite(path, b"stsz", 12, struct.pack(">I", 50_000_000))
    for read in (Video, lambda path: next(VideoSource.parse(str(path)).frames(64))):
        with pytest.raises(BadFile, match="50,000,000 frames, and the limit is 6,000,000"):
            read(path)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_a_video_may_last_a_day_and_no_longer(tmp_path, name):
    assert len(Video(write_video(tmp_path / name, "mjpeg", "yuvj420p", 7 * 3600))) == 3
    with pytest.raises(BadFile, match="hours, and the limit is 24"):
        Video(write_video(tmp_path / name, "mjpeg", "yuvj420p", 13 * 3600))


def test_a_picture_past_8k_that_only_the_decoder_sees_is_refused(tmp_path):
    path = write_video(tmp_path / "a.gif", "gif", "rgb8")
    overwrite(path, b"GIF", 6, struct.pack("<HH", 16000, 16000))
    with pytest.raises(BadFile, match="8K"):
        read_frames(path)


def test_a_stream_past_8k_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as connection:
                connection.sendall(HUGE_Y4M)

        threading.Thread(target=send, daemon=True).start()
        with pytest.raises(BadFile, match="16000 × 16000 pixels"):
            next(VideoSource.parse(f"tcp://127.0.0.1:{server.getsockname()[1]}").frames(64))
