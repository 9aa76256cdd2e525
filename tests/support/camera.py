"""Servers on loopback that stand for a network camera."""

import contextlib
import functools
import http.server
import itertools
import re
import socketserver
import struct
import threading
from fractions import Fraction

import av
import numpy as np

_DESCRIPTION = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"


@contextlib.contextmanager
def _serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.requests = True, []
        server.host = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)


class _Rtsp(socketserver.StreamRequestHandler):
    """It asks for a password, and then sends grey frames for ever."""

    def handle(self):
        while request := b"".join(iter(self.rfile.readline, b"\r\n")).decode():
            self.server.requests.append(request)
            status, body = "200 OK", _DESCRIPTION if request.startswith("DESCRIBE") else ""
            if "Authorization" not in request:
                status, body = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"', ""
            lines = [
                f"RTSP/1.0 {status}",
                re.search(r"CSeq: \d+", request)[0],
                "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1",
                f"Content-Length: {len(body)}\r\n\r\n{body}",
            ]
            self.wfile.write("\r\n".join(lines).encode())
            if request.startswith("PLAY"):
                with contextlib.suppress(OSError):
                    self._play()
                return

    def _play(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 128, 64, "yuv420p"
        encoder.time_base, encoder.options = Fraction(1, 25), {"tune": "zerolatency"}
        numbers = itertools.count()
        for n in itertools.count():
            frame = av.VideoFrame.from_ndarray(np.full((64, 128, 3), 102, np.uint8), "rgb24")
            frame.pts = n
            (packet,) = encoder.encode(frame)
            for unit in re.split(b"\0?\0\0\1", bytes(packet))[1:]:
                header = struct.pack(">BBHII", 0x80, 96, next(numbers) % 2**16, n * 3600, 1)
                self.wfile.write(b"$\0" + struct.pack(">H", 12 + len(unit)) + header + unit)


def files(folder):
    return _serving(functools.partial(_Files, directory=folder))


def rtsp():
    return _serving(_Rtsp)
