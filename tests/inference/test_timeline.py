import csv
import gc
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from itertools import islice

import cv2
import numpy as np
import pytest

from actrec import Recognizer, Timeline, read_frames
from actrec.errors import ActrecError, BadFile
from actrec.inference.timeline import Metronome
from actrec.inference.timeline.prefetch import prefetch
from actrec.inference.timeline.segment_files import write_csv, write_vtt
from actrec.inference.timeline.segments import Segment, Segmenter
from actrec.inference.timeline.threshold import Validation, choose_threshold, leading
from actrec.inference.timeline.watch import Watch
from actrec.readers.video import Video
from actrec.readers.video.stream import VideoSource, _camera
from actrec.records import Labels
from benchmarks.footage import serving, transport_chunks, write_video
from tests.pose.test_blazepose import scene
from tests.readers.test_video import EXPECTED, FOLDER, GOOD, PLAIN, drawn
from tests.running import ARRAYS, actrec, experiment, only, write_arrays

ACTIONS = ["wave", "squat", "raise_arms"]
LIVE = ["--fold=0", "--estimate-joints", "--threshold=0", "--label-unfamiliar"]


def write_joined(figures, path, actions=ACTIONS):
    """Clips of 2 s end to end, with their joints beside them."""
    clips = [figures / action / "actor01_take0.mp4" for action in actions]
    files = [np.load(clip.with_suffix(".npz")) for clip in clips]
    joints = {space: np.concatenate([file[space] for file in files]) for space in ("world", "image")}
    np.savez(path.with_suffix(".npz"), joints=files[0]["joints"], **joints)
    return write_video(path, np.concatenate([read_frames(clip) for clip in clips]), 20)


def write_pair(figures, path):
    """Somebody waves on the left, and somebody squats on the right."""
    clips = [figures / "wave/actor01_take0.mp4", figures / "squat/actor02_take0.mp4"]
    left, right = (np.load(clip.with_suffix(".npz")) for clip in clips)
    image = np.stack([left["image"], right["image"] + [256, 0]])
    np.savez(path.with_suffix(".npz"), joints=left["joints"], world=[left["world"], right["world"]], image=image)
    return write_video(path, np.concatenate([read_frames(clip) for clip in clips], 2), 20)


@pytest.fixture(scope="module")
def joined(figures, tmp_path_factory):
    return write_joined(figures, tmp_path_factory.mktemp("joined") / "joined.mp4")


@pytest.fixture(scope="module")
def chunks(figures):
    return transport_chunks(read_frames(figures / "wave/actor01_take0.mp4"), 20)


@pytest.fixture(scope="module")
def of_arrays(tmp_path_factory):
    """A run on skeleton files alone, whose third class is the background."""
    root = write_arrays(tmp_path_factory.mktemp("arrays"), ("nod", "sway", "Background"), people=8)
    out = tmp_path_factory.mktemp("of_arrays") / "run"
    experiment("folder", root, out, "--data.layout=coco17", *only("ridge"), "--data.val_parts=2")
    return out, root


def test_joined_clips_come_back_as_segments_in_every_format(accurate, joined, tmp_path, json_lines):
    files = ["--csv", tmp_path / "a.csv", "--vtt", tmp_path / "a.vtt"]
    found = json_lines("timeline", accurate, joined, "--fold=0", "--threshold=0.3", *files)
    assert [list(each) for each in found] == [["start", "end", "label", "score", "person"]] * 3
    assert [each["label"] for each in found] == ACTIONS
    np.testing.assert_allclose([[each["start"], each["end"]] for each in found], [[0, 2], [2, 4], [4, 6]], atol=0.4)
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = [(float(row["start"]), row["label"]) for row in csv.DictReader(file)]
    assert rows == [(each["start"], each["label"]) for each in found]
    assert (tmp_path / "a.vtt").read_text().endswith(" --> 00:00:06.000\nraise_arms\n")


def test_a_window_over_a_whole_clip_scores_as_predict_does(of_arrays):
    run, root = of_arrays
    recognizer = Recognizer.load(run, 0)
    watch = Watch(recognizer, VideoSource.parse(str(root / "sway/p0.npy")))
    timeline = Timeline(recognizer, window=30, threshold=0, recorded=watch.recorded)
    assert not [segment for moment in watch.moments(timeline) for segment in timeline.take(moment)]
    [segment] = timeline.finish()
    assert segment.score == pytest.approx(recognizer.predict(root / "sway/p0.npy").scores["sway"], abs=1e-3)


def test_background_and_an_empty_scene_stay_unlabelled(of_arrays, tmp_path, capsys):
    run, root = of_arrays
    nod, rest, sway = (
        np.concatenate([np.load(root / c / f"p{i}.npy") for i in range(3)]) for c in ("nod", "Background", "sway")
    )
    np.save(tmp_path / "long.npy", np.concatenate([nod, rest, sway, np.full_like(nod, np.nan), sway]))
    capsys.readouterr()
    assert actrec("timeline", run, tmp_path / "long.npy", "--threshold=0") == 0
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["start", "end", "person", "score", "label"]
    assert [row[-1] for row in rows] == ["nod", "sway", "sway"]
    times = [[float(text[-6:]) for text in row[:2]] for row in rows]
    np.testing.assert_allclose(times, [[0, 2], [4, 6], [8, 10]], atol=0.25)


def test_memory_does_not_grow_with_the_source(of_arrays, tmp_path):
    run, root = of_arrays
    np.save(tmp_path / "long.npy", np.tile(np.load(root / "nod/p0.npy"), (40, 1, 1)))
    recognizer = Recognizer.load(run, 0)
    watch = Watch(recognizer, VideoSource.parse(str(tmp_path / "long.npy")))
    timeline, held = Timeline(recognizer, window=2, recorded=watch.recorded), []
    moments = watch.moments(timeline)
    tracemalloc.start()
    for count in (200, 600):
        for moment in islice(moments, count):
            timeline.take(moment)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 100_000  # keeping each tick would add 1 MB


def test_each_person_in_a_skeleton_file_gets_a_label(accurate, figures, tmp_path, json_lines):
    pair = write_pair(figures, tmp_path / "pair.mp4")
    for command in (["predict"], ["timeline", "--threshold=0"]):
        found = json_lines(*command, accurate, pair, "--per-person", "--fold=0")
        assert sorted(each["label"] for each in found) == ["squat", "wave"]
        assert sorted(each["person"] for each in found) == [0, 1]


def test_pushed_frames_give_a_segment_for_each_person_while_they_are_there(trained):
    timeline = Timeline(
        Recognizer.load(trained, 0, estimate_joints=True), people=2, fps=4, threshold=0, label_unfamiliar=True
    )
    left, right, found = (100, 100), (380, 100), []
    for people in [[left, right]] * 6 + [[right]] * 6:
        found += timeline.push(scene(*people, size=(480, 200)))
    [stayed] = timeline.current
    assert timeline.ticks[stayed].people[0].image[..., 0].mean() == pytest.approx(380, abs=10)
    assert [(each.start, each.end, each.person) for each in found] == [(0, 1.375, 1 - stayed)]
    assert [(each.start, each.end, each.person) for each in timeline.finish()] == [(0, 3, stayed)]
    with pytest.raises(ActrecError, match="rising times"):
        timeline.push(np.zeros((9, 9, 3), np.uint8), 1.0)
    with pytest.raises(ActrecError, match="uint8 RGB"):
        timeline.push(np.zeros((9, 9), np.uint8))


def test_nobody_in_sight_gives_no_label(trained, json_lines):
    assert json_lines("timeline", trained, FOLDER / "one_frame.mp4", *LIVE) == []
    [answer] = json_lines("predict", trained, FOLDER / "one_frame.mp4", "--estimate-joints", "--per-person")
    assert (answer["label"], answer["person"]) == (None, None)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([PLAIN], "--data.joints=estimated"),
        (["http://127.0.0.1:9/live"], "--data.joints=estimated"),
        (["absent.mp4"], "no such file"),
        ([FOLDER / "bad_text.mp4", *LIVE], "not a video"),
        ([PLAIN, *LIVE, "--render", PLAIN], "the source or another output"),
        ([PLAIN, *LIVE, "--render", "a.avi"], "End its name in .mp4"),
        ([PLAIN, *LIVE, "--window=0"], "window is 0"),
        ([PLAIN, *LIVE, "--threshold=80"], "from 0 to 1"),
        ([PLAIN, *LIVE, "--per-person", "--people=0"], "people is 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(trained, capsys, args, message):
    assert actrec("timeline", trained, *args, "--fold=0") == 1
    assert message in capsys.readouterr().err


def test_the_threshold_uses_only_the_folds_own_validation_clips(trained):
    recognizer = Recognizer.load(trained, 1)
    saved = recognizer.run.scores(1, "fusion", "val")
    np.testing.assert_allclose(Validation.of(recognizer).probabilities.argmax(1), saved.logits.argmax(1))


def test_a_run_without_validation_has_a_plain_threshold(of_arrays, tmp_path, capsys):
    experiment("folder", of_arrays[1], tmp_path / "run", *ARRAYS, "--data.val_rounds=0")
    assert actrec("timeline", tmp_path / "run", of_arrays[1] / "nod/p0.npy") == 0
    assert "threshold 0.50" in capsys.readouterr().err


def test_background_clips_raise_the_threshold():
    labels = Labels(("walk", "run", "Background"))
    top = np.array([0.9, 0.85, 0.8, 0.7, 0.65, 0.6, 0.5])
    probabilities = np.column_stack([top, 1 - top - 0.01, np.full(7, 0.01)])
    targets = np.eye(3)[[0, 0, 0, 2, 2, 2, 0]]
    assert choose_threshold(probabilities, targets, labels) == pytest.approx(0.75)
    walks = targets[:, 0] == 1
    assert choose_threshold(probabilities[walks], targets[walks], labels) == pytest.approx(0.545)
    assert choose_threshold(probabilities[:0], targets[:0], labels) == 0.5
    assert leading(np.array([0.3, 0.1, 0.6]), labels) == {}
    assert leading(np.array([0.75, 0.5, 0.9]), Labels(labels.names, multilabel=True)) == {"walk": 0.75, "run": 0.5}


def test_a_segment_must_reach_the_threshold_and_outlast_a_flicker():
    scores = [0.3, 0.5, 0.9, 0.5, 0.5, 0.1, 0.6, 0.6, *[0] * 5, *[0.7] * 6, *[0] * 5, 0.9, 0.9, *[0] * 5]
    segmenter = Segmenter(3, threshold=0.8)
    found = [segment for i, score in enumerate(scores) for segment in segmenter.add(i / 10, {"walk": score})]
    assert found == [Segment(0.1, 0.8, "walk", 0.6, 3)]


def test_subtitles_escape_their_text(tmp_path):
    write_vtt(tmp_path / "a.vtt", [Segment(3599.9996, 3661.5, "走る <b> & -->", 1, 2)])
    expected = "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\n#2 走る &lt;b&gt; &amp; --&gt;\n"
    assert (tmp_path / "a.vtt").read_text("utf-8") == expected


@pytest.mark.parametrize("fps", [8, 25, 30, 60])
def test_the_model_keeps_its_rate_at_any_frame_rate(fps):
    metronome = Metronome(10, 0.001)
    assert sum(metronome.beats(index / fps) for index in range(10 * fps)) == 10 * min(fps, 10)


@pytest.mark.parametrize("name", GOOD)
def test_frames_in_order_match_the_reader_of_clips(name):
    frames, video = list(VideoSource.parse(str(FOLDER / name)).frames(960)), Video(FOLDER / name)
    np.testing.assert_allclose([frame.seconds for frame in frames], video.times, atol=2e-3)
    np.testing.assert_array_equal(frames[-1].rgb, video.read([len(frames) - 1])[0])


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - set(GOOD)))
def test_a_broken_file_is_named(name):
    with pytest.raises(BadFile, match=name):
        list(VideoSource.parse(str(FOLDER / name)).frames(960))


def test_a_file_is_never_taken_for_a_url_or_a_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "http:").mkdir()
    for name in ("0", "tcp:clip.mp4", "http://127.0.0.1"):
        shutil.copy(PLAIN, name)
        assert len(list(VideoSource.parse(name).frames(32))) == 90
    assert VideoSource.parse("1").camera == 1


@pytest.mark.parametrize("text", ["me:secret@host:5/a", "me:se/cr@et#@host:5", "host:5/live/secret?token=secret"])
def test_a_urls_name_holds_no_secret(text):
    assert VideoSource.parse(f"RTSP://{text}").name == "rtsp://host:5"
    with pytest.raises(ActrecError, match=r"^gopher://host:5 is not"):
        VideoSource.parse(f"gopher://{text}")


def test_a_camera_gives_live_rgb_until_it_stops():
    frames = _camera(str(PLAIN), "camera 0", 960)  # OpenCV reads a file as it does a device
    first = next(frames)
    assert first.live
    np.testing.assert_allclose(first.rgb, read_frames(PLAIN, [0])[0], atol=12)
    with pytest.raises(ActrecError, match="camera 0 stopped after 90 frames"):
        list(frames)


@pytest.mark.parametrize(
    ("server", "status", "message"),
    [
        ({"stall": True}, 1, "stalled after"),
        ({"length": 10**7}, 1, "dropped the connection after"),
        ({}, 1, "dropped the connection after"),
        ({"orderly": True}, 0, "closed the stream after 2.0 s"),
    ],
)
def test_a_stream_that_fails_says_so_and_keeps_its_segments(trained, chunks, capsys, server, status, message):
    with serving(chunks, **server) as (url, _):
        secret = url.replace("//", "//me:secret@") + "?key=secret"
        assert actrec("timeline", trained, secret, *LIVE, "--timeout=1", "--json") == status
    printed = capsys.readouterr()
    assert message in printed.err
    assert "secret" not in printed.err
    assert [json.loads(line) for line in printed.out.splitlines()]


def test_a_stream_that_ends_inside_a_frame_was_dropped(chunks):
    cut = [*chunks[:20], chunks[20][: len(chunks[20]) // 2]]
    with (
        serving(cut, orderly=True) as (url, _),
        pytest.raises(ActrecError, match=r"dropped the connection after 1\.0 s"),
    ):
        list(VideoSource.parse(url).frames(960))


def test_a_motion_jpeg_stream_is_timed_by_the_clock():
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8))[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
    with serving([part] * 20, fps=10, orderly=True) as (url, _):
        frames = list(VideoSource.parse(url).frames(960))
    assert len(frames) == 20
    assert frames[-1].seconds == pytest.approx(frames[-1].arrived - frames[0].arrived, abs=0.2)


def test_a_server_that_sends_nothing_is_given_up_on():
    with serving([], stall=True) as (url, _), pytest.raises(ActrecError, match=r"no video for 0\.2 s"):
        next(VideoSource.parse(url).frames(960, timeout=0.2))


def test_a_file_on_a_server_loses_no_frame():
    body = (FOLDER / "h264.mkv").read_bytes()
    with serving([body], length=len(body)) as (url, _):
        frames = list(VideoSource.parse(url).frames(960))
    assert not frames[0].live
    assert list(drawn([frame.rgb for frame in frames])) == list(range(90))


@pytest.mark.parametrize(("live", "expected"), [(True, [0, 4]), (False, [0, 1, 2, 3, 4])])
def test_a_slow_consumer_gets_only_the_newest_live_frame(live, expected):
    taken, produced = threading.Event(), threading.Event()

    def frames():
        yield 0
        taken.wait()
        yield from range(1, 5)
        produced.set()

    items = prefetch(frames(), threading.Event(), lambda _: live, drop=True)
    first = next(items)
    taken.set()
    produced.wait()
    assert [first, *items] == expected


def test_ctrl_c_keeps_what_was_found(trained, chunks, tmp_path):
    with serving(chunks, stall=True) as (url, sent):
        files = ["--csv", tmp_path / "a.csv", "--render", tmp_path / "a.mp4"]
        command = [sys.executable, "-m", "actrec", "timeline", trained, url, *LIVE, "--timeout=600", "--json", *files]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            while not sent and process.poll() is None:
                time.sleep(0.1)
            time.sleep(4)  # the stream plays for 2 s
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=120)
    assert process.returncode == 130, err
    assert len((tmp_path / "a.csv").read_text().splitlines()) - 1 == len(out.splitlines()) > 0
    assert Video(tmp_path / "a.mp4").duration > 0.5


def test_a_label_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "segments.csv", [Segment(0.0, 1.5, "=1+1", 0.9, None)])
    assert (tmp_path / "segments.csv").read_text().splitlines()[1] == "0.0,1.5,'=1+1,0.9,"
