import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from actrec.features.backbones import MOBILENET, weights_file
from actrec.features.backbones.hub import XCLIP, model_folder
from actrec.pose.blazepose import BlazePose
from tests.running import TWO_GROUPS, actrec_process
from tests.wandb_files import new_user, read_runs

# Every Python process imports this as it starts. It only takes notes.
WATCHER = """
import os, sys

def note(text):
    with open(os.environ["WATCHER_LOG"], "a") as log:
        print(text, file=log)

def watch(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        note(f"address {args[1][0]}")
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        note(f"address {args[0]}")

note("started")
sys.addaudithook(watch)
"""


class Watch:
    """Python's sockets are seen by an audit hook. Other code, such as W&B's service, is given a proxy that is ours."""

    def __init__(self, folder, proxy):
        self.log, self.proxy = folder / "watched.log", proxy
        (folder / "sitecustomize.py").write_text(WATCHER)
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        ours = ("PROXY", "OFFLINE", "TELEMETRY", "ERROR_REPORTING")  # actrec must switch these off by itself
        self.env = {name: value for name, value in os.environ.items() if not name.upper().endswith(ours)}
        self.env |= {name: url for each in ("http_proxy", "https_proxy", "all_proxy") for name in (each, each.upper())}
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self.env |= {"PYTHONPATH": path, "WATCHER_LOG": str(self.log)}

    def processes(self):
        return self.log.read_text().count("started")

    def addresses(self):
        return {line.split()[1] for line in self.log.read_text().splitlines() if line.startswith("address")}

    def proxy_was_called(self):
        try:
            self.proxy.accept()[0].close()
        except BlockingIOError:
            return False
        return True


@pytest.fixture
def watch(tmp_path, monkeypatch):
    new_user(monkeypatch, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        yield Watch(tmp_path, proxy)


def test_the_watch_sees_a_connection(watch):
    code = f"import socket; socket.create_connection({watch.proxy.getsockname()})"
    subprocess.run([sys.executable, "-c", code], env=watch.env, check=True)
    assert watch.addresses() == {"127.0.0.1"}
    assert watch.proxy_was_called()


@pytest.mark.slow
def test_a_default_run_tries_no_outside_connection(figures, tmp_path, watch):
    weights_file(MOBILENET)
    model_folder(XCLIP, None)
    BlazePose().estimate([np.zeros((64, 64, 3), np.uint8)])  # fetches its weights
    small = [f"--model.backbone={MOBILENET}", "--model.size=64", "--model.person_size=64", "--model.grid=2"]
    small += ["--model.frames=2", "--data.pose_frames=4", "--data.epoch_clips=16", "--trainer.max_epochs=1"]
    small += [f"--branches.video.model.backbone={XCLIP}", "--branches.video.model.person=false"]
    options = ["--data.root", figures, "--data.joints=estimated", "--workers=2", "--data.val_rounds=0", *TWO_GROUPS]
    done = actrec_process("experiment", "folder", "--out", tmp_path / "run", *options, *small, env=watch.env)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run/report.html").is_file()
    assert len(read_runs(tmp_path / "run")) >= 7
    assert not any(tmp_path.glob("run/wandb/*/files/media/images"))
    assert watch.processes() >= 3
    assert watch.addresses() <= {"127.0.0.1", "::1", "localhost"}
    assert not watch.proxy_was_called()
