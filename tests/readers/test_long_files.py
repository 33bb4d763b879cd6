"""Manifest rows that cut one long file. The work is counted in bytes read and folders listed, and is never timed."""

import random
import shutil
import sys
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

from actrec import read_frames
from actrec.readers.video import Video
from benchmarks.long_files import read_rows, write_long, write_manifest
from tests.running import ARRAYS, experiment

counts_bytes = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process reads")


def bytes_read(work):
    before = psutil.Process().io_counters().read_chars
    work()
    return psutil.Process().io_counters().read_chars - before


@counts_bytes
def test_an_experiment_reads_a_skeleton_file_once_for_all_its_rows(tmp_path):
    def run(rows):
        manifest = write_manifest(tmp_path, "npy", rows)
        return bytes_read(lambda: experiment("folder", manifest, tmp_path / f"run{rows}", *ARRAYS, "--model.views=1"))

    run(6)  # imports
    assert run(200) / 200 < (tmp_path / "long200.npy").stat().st_size / 4


@pytest.mark.parametrize("kind", ["avi", "mts", "mpg", "h264"])
def test_parts_are_exact_and_the_video_is_decoded_about_once(tmp_path, monkeypatch, kind):
    path = write_long(tmp_path / f"long.{kind}", 1200)
    whole = read_frames(shutil.copy(path, tmp_path / f"copy.{kind}"))
    decoded = count_packets(monkeypatch)
    for row in random.Random(0).sample(range(20), 20):
        part = Video(path, 2 * row, 2 * row + 2)
        indices = np.array([0, 31, len(part) - 1])
        np.testing.assert_array_equal(part.read(indices), whole[part.first + indices])
    assert 1200 < len(decoded) < 5 * 1200  # one pass to index it, at most one to find key frames, and the parts


def count_packets(monkeypatch):
    """Watch the packets that PyAV's containers hand out."""
    packets, real = [], av.open

    class Watched:
        def __init__(self, *args, **options):
            self.container = real(*args, **options)

        def __getattr__(self, name):
            return getattr(self.container, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.container.close()

        def demux(self, *args):
            for packet in self.container.demux(*args):
                packets.append(packet.size)
                yield packet

    monkeypatch.setattr(av, "open", Watched)
    return packets


def test_a_folder_of_frames_is_not_listed_for_each_row(tmp_path, monkeypatch):
    short, long = (write_manifest(tmp_path, "frames", rows) for rows in (2, 8))
    listed, real = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path.name) or real(path))
    read_rows(short)
    read_rows(long)
    assert listed.count("long8.frames") == listed.count("long2.frames") > 0
