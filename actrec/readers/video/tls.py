"""Checking the certificates of streams."""

import io
import os
import re
import ssl
from base64 import b64encode
from http.client import HTTPException
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import Request, urlopen

import certifi

_MAX_BYTES = 256 * 2**20  # of a playlist or a segment
_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


def trusted_file() -> str:
    """The authorities to trust. FFmpeg's wheels ignore SSL_CERT_FILE, and look only where Red Hat keeps them."""
    return os.environ.get("SSL_CERT_FILE", certifi.where())


class HlsFetcher:
    """PyAV's `io_open` for HLS over https, as FFmpeg does not pass `ca_file` on to a playlist's segments."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self.context = timeout, ssl.create_default_context(cafile=trusted_file())

    def __call__(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise OSError("its playlist names a local file or encrypted segments")
        login, _, host = parts.netloc.rpartition("@")
        request = Request(plain := parts._replace(netloc=host).geturl())
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
        if "end_offset" in options:
            request.add_header("Range", f"bytes={options['offset']}-{int(options['end_offset']) - 1}")
        try:
            with urlopen(request, timeout=self.timeout, context=self.context) as response:
                content = response.read(_MAX_BYTES)
        except (HTTPException, ValueError):  # their messages can hold the URL
            raise OSError("an address or an answer is malformed") from None
        if content.startswith(b"#EXTM3U") and response.url != plain:  # FFmpeg cannot know of the redirect
            content = _LINK.sub(lambda link: urljoin(response.url, link[0]), content.decode(errors="replace")).encode()
        return io.BytesIO(content)
