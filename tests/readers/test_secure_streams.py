"""Streams over TLS, from a server on loopback that signs its own certificate."""

import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actrec.errors import ActrecError
from actrec.readers.video.stream import VideoSource
from tests.readers.test_video import FOLDER, drawn

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{0}\n#EXTINF:3,\n{0}\n#EXT-X-ENDLIST\n"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/moved"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", "/list.m3u8")
        return self.end_headers()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 2 -subj /CN=test"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context, str(folder / "cert.pem")


@pytest.fixture
def site(keys, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    shutil.copy(FOLDER / "h264.ts", tmp_path)
    (tmp_path / "list.m3u8").write_text(PLAYLIST.format("h264.ts"))
    (tmp_path / "local.m3u8").write_text(PLAYLIST.format((tmp_path / "h264.ts").as_uri()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.socket = keys[0].wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def watch(url):
    return drawn([frame.rgb for frame in VideoSource.parse(url).frames(160, timeout=5)])


@pytest.mark.parametrize(("path", "times"), [("h264.ts", 1), ("list.m3u8", 2), ("moved/list.m3u8?key=secret", 2)])
def test_https_plays_only_with_a_trusted_certificate(site, keys, monkeypatch, path, times):
    with pytest.raises(ActrecError, match=r"certificate is not trusted.*SSL_CERT_FILE") as caught:
        watch(f"{site}/{path}")
    assert "secret" not in str(caught.value)
    monkeypatch.setenv("SSL_CERT_FILE", keys[1])
    assert watch(f"{site}/{path}") == [*range(90)] * times


@pytest.mark.parametrize("path", ["local.m3u8", "absent.m3u8"])
def test_a_playlist_that_is_absent_or_names_a_file_is_refused(site, keys, monkeypatch, path):
    monkeypatch.setenv("SSL_CERT_FILE", keys[1])
    with pytest.raises(ActrecError, match="cannot be opened"):
        watch(f"{site}/{path}")


@pytest.mark.parametrize("trusted", [False, True])
def test_rtsps_speaks_only_to_a_trusted_server(keys, monkeypatch, trusted):
    monkeypatch.setenv("SSL_CERT_FILE", keys[1]) if trusted else monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    heard = bytearray()

    def listen():
        with suppress(OSError), keys[0].wrap_socket(server.accept()[0], server_side=True) as connection:
            heard.extend(connection.recv(7))

    with socket.create_server(("127.0.0.1", 0)) as server:
        (listener := threading.Thread(target=listen, daemon=True)).start()
        with pytest.raises(ActrecError, match="cannot be opened"):
            watch(f"rtsps://127.0.0.1:{server.getsockname()[1]}/live")
        listener.join(5)
    assert heard == (b"OPTIONS" if trusted else b"")
