"""`Predictor.stream` and `submit`. Events, not clocks, put things in order."""

import asyncio
import threading
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice

import cv2
import numpy as np
import pytest
from onnx.helper import make_node

import tidl
from tests.cli.invocation import records
from tests.sample_files import write_onnx, write_photo
from tidl import Predictor, TidlError, TidlWarning
from tidl.vision import read_ahead, video

PATIENCE = 30
# Blue, green, red, blue and so on.
FRAMES = [np.full((48, 64, 3), 200 * np.eye(3)[at % 3], np.uint8) for at in range(12)]
COLOURS = [at % 3 for at in range(12)]


@pytest.fixture
def path(tmp_path):
    """A model that names a photo's colour."""
    nodes = [make_node("GlobalAveragePool", ["x"], ["mean"]), make_node("Flatten", ["mean"], ["y"])]
    network = tidl.load(
        write_onnx(tmp_path / "m.onnx", nodes, {"x": (1, 3, 8, 8)}, {"y": (1, 3)}, {})
    )
    tidl.save(network, tmp_path / "m.tidl", preprocessing=tidl.Preprocessing(channel_order="BGR"))
    return tmp_path / "m.tidl"


@pytest.fixture
def model(path):
    with Predictor(path, devices=2) as predictor:
        yield predictor
    assert not [x for x in threading.enumerate() if x.name == "tidl-source"]


def seen(results):
    """Each result's class, which must be the colour of the photo that it carries."""
    results = list(results)
    assert [x.classes[0] for x in results] == [x.photo[0, 0].argmax() for x in results]
    return [x.classes[0] for x in results]


@contextmanager
def served(frames, hold=None):
    """A camera's Motion JPEG on loopback. With `hold`, it stays open and silent at the end."""

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for frame in frames:
                    data = cv2.imencode(".jpg", frame)[1].tobytes()
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(data) + data + b"\r\n")
            if hold:
                hold.wait(PATIENCE)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/live"
        finally:
            if hold:
                hold.set()
            server.shutdown()


@pytest.mark.parametrize("same_thread", [False, True])
def test_a_source_may_fill_one_buffer_again_and_again(model, same_thread):
    threads = set()

    def camera():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            threads.add(threading.current_thread())
            buffer[:] = frame
            yield buffer

    assert seen(model.stream(camera(), same_thread=same_thread)) == COLOURS
    assert (threads == {threading.current_thread()}) == same_thread
    assert seen(model.stream(np.stack(FRAMES), order="RGB")) == [2 - x for x in COLOURS]


def test_a_result_does_not_wait_for_the_next_frame(model):
    delivered = threading.Semaphore(0)

    def camera():
        for frame in FRAMES:
            yield frame
            assert delivered.acquire(timeout=PATIENCE)

    for number, result in enumerate(model.stream(camera())):
        assert (result.index, result.dropped) == (number, 0)
        delivered.release()


def test_the_newest_frame_is_kept_and_the_rest_are_counted(model):
    is_busy, has_ended = threading.Event(), threading.Event()

    def camera():
        yield FRAMES[0]
        assert is_busy.wait(PATIENCE)
        yield from FRAMES[1:]
        has_ended.set()

    results = model.stream(camera(), newest=True)
    first = next(results)
    is_busy.set()
    assert has_ended.wait(PATIENCE)
    found = [(x.index, x.dropped, x.classes[0]) for x in (first, *results)]
    assert found == [(0, 0, 0), (11, 10, 2)]


def test_an_error_comes_in_its_turn_and_leaving_early_ends_the_reading(model):
    results = model.stream([*FRAMES[:2], b"no photo", FRAMES[2]])
    assert seen([next(results), next(results)]) == [0, 1]
    with pytest.raises(TidlError, match="cannot read the encoded photo"):
        next(results)
    endless = model.stream(cycle(FRAMES))
    assert seen(islice(endless, 5)) == COLOURS[:5]
    endless.close()
    with pytest.raises(TidlError, match="several photos"):
        model.stream(FRAMES[0])


def test_a_video_and_a_folder(model, tmp_path):
    clip = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48))
    for frame in FRAMES:
        writer.write(frame)
    writer.release()
    assert seen(model.stream(clip)) == COLOURS
    paths = [write_photo(tmp_path / f"in/{name}.png", FRAMES[at]) for at, name in enumerate("abc")]
    paths[1].write_bytes(b"")
    with pytest.warns(TidlWarning, match="skipped.*b.png"):
        assert [x.source for x in model.stream(tmp_path / "in")] == list(map(str, paths[::2]))
    with pytest.raises(TidlError, match=r"b\.png"):
        list(model.stream(paths[1]))


def test_a_url(model, path):
    with served(FRAMES) as url:
        results = list(model.stream(url.replace("//", "//user:secret@")))
        assert seen(results) == COLOURS and results[0].source == url
        assert [x["classes"][0]["class"] for x in records(path, url)] == COLOURS
        newest = list(model.stream(url, newest=True))
    assert seen(newest) == [COLOURS[x.index] for x in newest]
    assert (newest[-1].index, newest[-1].dropped) == (11, 12 - len(newest))


def test_a_url_that_stalls_or_gives_no_video(model, monkeypatch):
    monkeypatch.setattr(video, "_TIMEOUT_SECONDS", 0.5)
    with (
        served(20 * FRAMES, threading.Event()) as url,
        pytest.raises(TidlError, match="no frame for"),
    ):
        list(model.stream(url))
    with served([]) as url, pytest.raises(TidlError, match=f"cannot (open|read) {url}"):
        list(model.stream(url.replace("//", "//user:secret@")))


def test_futures_are_awaited_and_keep_their_own_photo(model):
    async def every():
        buffer, futures = np.empty_like(FRAMES[0]), []
        for frame in FRAMES:
            buffer[:] = frame
            futures.append(model.submit(buffer))
        return await asyncio.gather(*futures)

    assert seen(asyncio.run(every())) == COLOURS


def test_a_waiting_future_is_cancelled_and_an_error_reaches_its_own(path):
    decoded, may_finish = [], threading.Event()

    def decode(outputs):
        decoded.append(outputs[0].argmax())
        if threading.current_thread() is not threading.main_thread():
            may_finish.wait(PATIENCE)
        raise ValueError("from the function")

    with Predictor(path, devices=1, postprocessing=decode) as model:
        # A frame that is done before `submit` returns is decoded there, and holds nothing up.
        while (first := model.submit(FRAMES[0])).done():
            pass
        second = model.submit(FRAMES[1])
        assert second.cancel()
        may_finish.set()
        assert not wait([first, second], PATIENCE).not_done
        with pytest.raises(ValueError, match="from the function"):
            first.result()
    assert set(decoded) == {0}


def test_a_reader_that_is_gone_is_an_error_and_not_a_wait(monkeypatch):
    """As in the child of a fork, which has none of its parent's threads."""
    monkeypatch.setattr(read_ahead, "_SECONDS_TO_END", 0.01)
    monkeypatch.setattr(threading.Thread, "start", lambda _: None)
    with pytest.raises(TidlError, match="forked"):
        next(iter(read_ahead.ReadAhead((x for x in ()), newest=True)))


def test_a_stream_may_be_closed_on_its_sources_thread(model):
    """As the collector may do."""
    has_result, has_closed = threading.Event(), threading.Event()

    def photos():
        yield FRAMES[0]
        assert has_result.wait(PATIENCE)
        results.close()
        has_closed.set()

    results = model.stream(photos(), newest=True)
    next(results)
    (reader,) = [x for x in threading.enumerate() if x.name == "tidl-source"]
    has_result.set()
    reader.join(PATIENCE)
    assert has_closed.is_set()
