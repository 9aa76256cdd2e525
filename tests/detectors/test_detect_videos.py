"""`roideploy detect` on videos and streams."""

import base64
import json
import os
import signal
import socket
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from roideploy import Detections
from roideploy_export._io import video
from roideploy_export._io.addresses import without_secrets
from support import camera, cli, constant_detector

NOISE = np.random.default_rng(0).integers(0, 255, (20, 64, 128, 3), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constant_detector.save()


def detect(*arguments):
    return cli.run("detect", "model.onnx", *arguments, "-o", "out", "--threads", 1)


def report():
    return json.loads(Path("out/detections.json").read_text())


def save(path, frames=NOISE, ticks=None, codec="libx264", prepare=None, **options):
    """A tick is a tenth of a second."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.height, stream.width = frames[0].shape[:2]
        if codec == "png":
            stream.pix_fmt = "rgb24"
        if prepare:
            prepare(stream)
        for pixels, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(path)


def played(path):
    """Its length, its frames' times and their pixels."""
    with av.open(path) as container:
        frames = list(container.decode())
        pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
        return container.duration / 1e6, [frame.time for frame in frames], pixels


def test_odd_sides_and_a_rate_that_varies():
    frames = [np.full((65, 131, 3), level, np.uint8) for level in (51, 102, 204)]
    save("clip.mov", frames, [0, 1, 5], "png")
    assert "clip.mov: 6 detections, 4 drawn in out/clip.detected.mp4" in detect("clip.mov").out
    assert [(i["frame"], i["time"]) for i in report()["images"]] == [(0, 0), (1, 0.1), (2, 0.5)]
    assert_allclose([a["score"] for a in report()["annotations"][1::2]], [0.2, 0.4, 0.8], atol=1e-3)
    length, times, pictures = played("out/clip.detected.mp4")
    assert_allclose([*times, length], [0, 0.1, 0.5, 0.6])
    assert pictures.shape == (3, 65, 131, 3)
    assert_allclose(pictures[:, -1, 0], [[51] * 3, [102] * 3, [204] * 3], atol=9)
    assert np.ptp(pictures[0, 32, 32]) > 40  # the colour of a mask


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turn(degrees, is_mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    (frame,) = video.Reader(save("a.mov", NOISE[:1], None, "png", turn), "a", pytest.fail)
    expected = np.rot90(NOISE[0], degrees // 90)
    assert np.array_equal(frame.pixels, expected[:, ::-1] if is_mirrored else expected)


def test_wide_pixels_become_square_before_the_turn():
    def describe(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    assert detect(save("a.mp4", NOISE[:2], prepare=describe)).code == 0
    assert {(image["height"], image["width"]) for image in report()["images"]} == {(192, 64)}
    assert played("out/a.detected.mp4")[2].shape == (2, 192, 64, 3)


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi", "ts", "flv", "h264"])
def test_a_whole_video_and_one_that_is_cut_short(ending):
    options = {"movflags": "faststart"} if ending == "mp4" else {}
    path = save(f"a.{ending}", [np.roll(NOISE[0], n, 1) for n in range(20)], **options)
    assert (detect(path).code, report()["info"]) == (0, {"is_complete": True})
    times = [image["time"] for image in report()["images"]]
    assert_allclose([*times, played("out/a.detected.mp4")[0]], np.arange(21) / 10, atol=2e-3)
    save(str(path), **options)
    os.truncate(path, path.stat().st_size * 21 // 40)
    assert "cut short" in detect(path).err
    assert report()["info"]["incomplete"].keys() == {path.name}
    assert 5 < len(report()["images"]) < 20


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_a_cut_between_two_frames(ending):
    path = save(
        f"a.{ending}", codec="mpeg4", **{"movflags": "faststart"} if ending == "mp4" else {}
    )
    with av.open(path) as container:
        packet = list(container.demux())[9]
    os.truncate(path, path.read_bytes().index(bytes(packet)) + packet.size)
    assert (detect(path, "--no-draw").code, len(report()["images"])) == (1, 10)


@pytest.mark.parametrize(
    ("name", "ticks", "count"),
    [("trimmed.mp4", range(-15, 5), 5), ("gaps.avi", range(0, 40, 2), 20)],
)
def test_frames_that_are_left_out_on_purpose_are_no_damage(name, ticks, count):
    assert detect(save(name, ticks=ticks, codec="mpeg4"), "--no-draw").code == 0
    assert len(report()["images"]) == count


def test_the_frames_after_a_damaged_packet_are_run():
    with av.open(path := save("a.mp4")) as container:
        place = list(container.demux())[5].pos
    with path.open("r+b") as file:
        file.seek(place)
        file.write(b"\xff" * 16)
    result = detect(path)
    assert (result.code, result.err.count("\n"), len(report()["images"])) == (1, 1, 19)
    assert played("out/a.detected.mp4")[0] == pytest.approx(2)


def test_joined_recordings_whose_clock_and_size_change():
    parts = save("1.ts", NOISE[:4]), save("2.ts", NOISE[:4, :, :64].copy())
    Path("a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    detect("a.ts")
    assert [image["width"] for image in report()["images"]] == [128] * 4 + [64] * 4
    assert_allclose(played("out/a.detected.mp4")[1], np.arange(8) / 10)


@pytest.mark.parametrize(
    "settings", [{"samples": "uint16", "loader": "raw"}, {"channels": 5, "loader": "raw"}]
)
def test_a_model_of_raw_samples_is_refused(settings):
    constant_detector.save(**settings)
    assert "a video gives 8-bit colours" in cli.fails("detect", "model.onnx", "a.mp4", "-o", "out")


def test_a_video_that_cannot_be_drawn_is_still_run():
    Path("out/a.detected.mp4").mkdir(parents=True)
    result = detect(save("a.mp4"))
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert (len(report()["images"]), report()["info"]) == (20, {"is_complete": True})


def test_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[save("a.ts").read_bytes()]).start()
    assert (detect("pipe").code, len(report()["images"])) == (0, 20)
    assert "cannot read /dev/null" in detect("/dev/null").err


def test_a_silent_pipe(monkeypatch):
    monkeypatch.setattr(video, "_PATIENCE", (0.1, 0.1))
    os.mkfifo("pipe")
    with open("pipe", "r+b", buffering=0):
        assert "cannot read pipe: " in detect("pipe").err


@pytest.mark.parametrize("ending", ["ts", "mkv"])
def test_a_stream_that_falls_silent(ending, monkeypatch):
    def send():
        connections.append(server.accept()[0])
        connections[0].sendall(content[: len(content) * 9 // 10])

    monkeypatch.setattr(video, "_PATIENCE", (20, 0.3))
    content, connections = save(f"a.{ending}", [*NOISE] * 5).read_bytes(), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send).start()
        result = detect(f"tcp://127.0.0.1:{server.getsockname()[1]}", "--no-draw")
        connections[0].close()
    assert (result.code, report()["info"]["is_complete"]) == (1, False)
    assert len(report()["images"]) > 80


def test_a_playlist_is_followed_only_from_an_address_and_never_to_a_file():
    def playlist(entry):
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{entry}\n#EXT-X-ENDLIST\n"

    with camera.files(Path.cwd()) as server:
        Path("list.mp4").write_text(f"ffconcat version 1.0\nfile {save('a.ts')}\n")
        Path("local.m3u8").write_text(playlist(f"file:{Path.cwd()}/a.ts"))
        for name in ("list.ts", "list.jpg", "list.m3u8"):
            Path(name).write_text(playlist(f"http://{server.host}/a.ts"))
        result = detect(*Path().glob("list.*"), f"file://{Path.cwd()}/list.m3u8")
        assert ("nothing was written" in result.err, server.requests) == (True, [])
        assert "nothing was written" in detect(f"http://{server.host}/local.m3u8").err
        assert detect(f"http://{server.host}/list.m3u8").code == 0
    assert len(report()["images"]) == 20


def test_a_camera_runs_until_ctrl_c_and_its_password_is_kept_nowhere(monkeypatch):
    def draw_until_the_fifth(found, *arguments, draw=Detections.draw):
        if len(Path("out/detections.jsonl").read_text().splitlines()) == 5:
            signal.raise_signal(signal.SIGTERM)
        return draw(found, *arguments)

    monkeypatch.setattr(Detections, "draw", draw_until_the_fifth)
    with camera.rtsp() as rtsp, camera.files(Path.cwd()) as http:
        missing = f"http://me:s3cret@{http.host}/s3cret?password=s3cret"
        result = detect(missing, f"rtsp://me:s3cret@{rtsp.host}/live")
    assert base64.b64encode(b"me:s3cret").decode() in rtsp.requests[-1]
    assert (result.code, len(played("out/stream.2.detected.mp4")[1])) == (130, 4)
    assert_allclose([a["score"] for a in report()["annotations"][1::2]], [0.4] * 5, atol=0.01)
    assert report()["info"]["incomplete"][f"rtsp://{rtsp.host} (input 2)"] == "the run was stopped"
    mistakes = [detect("a", "--no-draw", missing), cli.run("detect", missing, "a", "-o", "out")]
    written = [path.read_bytes() for path in Path("out").iterdir()]
    assert "s3cret" not in repr([result, *mistakes, *written, os.listdir("out")])


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://me:p@ss@camera:554/live", "rtsp://camera:554"),
        ("rtsp://me:pa/ss@camera/live", "rtsp://"),
        ("rtsp://camera/user=me&password=p@ss", "rtsp://"),
        ("srt://[::1]:9000?passphrase=pass", "srt://[::1]:9000"),
    ],
)
def test_what_is_shown_of_an_address(address, shown):
    assert without_secrets(address) == shown
