"""`tidl run` on video files, and on a mock camera."""

import signal
import time

import cv2
import numpy as np
import pytest

from tests import ti_networks
from tests.cli.invocation import invoke, records, refusal
from tests.sample_files import photo, write_photo

FRAMES = [photo(seed, 320, 240) for seed in range(12)]


@pytest.fixture
def config(tmp_path):
    return ti_networks.classifier(tmp_path).config


def write_clip(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 12, (320, 240))
    for frame in FRAMES:
        writer.write(frame)
    writer.release()
    return path


def read_clip(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames, capture.get(cv2.CAP_PROP_FPS)


class Camera:
    """Shows FRAMES, then is unplugged. Like many cameras, it states no rate."""

    present, released, shown, ctrl_c_at = True, False, 0, None

    def isOpened(self):
        return self.present

    def get(self, _):
        return -1.0

    def read(self):
        self.shown += 1
        if self.shown == self.ctrl_c_at:
            handler = signal.getsignal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            # The camera has a thread of its own, and handlers run on the main one.
            while signal.getsignal(signal.SIGINT) is handler:
                time.sleep(0.001)
        return (True, FRAMES[self.shown - 1]) if self.shown <= len(FRAMES) else (False, None)

    def release(self):
        self.released = True


@pytest.fixture
def camera(monkeypatch):
    mock, open_file = Camera(), cv2.VideoCapture

    def capture(source, *rest):
        return {2: mock}[source] if isinstance(source, int) else open_file(source, *rest)

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    return mock


def test_each_frame_of_a_video_is_run_and_annotated(tmp_path, config):
    clip = write_clip(tmp_path / "a.avi")
    decoded, _ = read_clip(clip)
    stills = [write_photo(tmp_path / f"{at}.png", frame) for at, frame in enumerate(decoded)]
    clip = clip.rename(tmp_path / "été 100%d.AVI")
    found = records(config, clip, clip, "--pictures", tmp_path / "sortie été")
    assert [record["frame"] for record in found] == 2 * list(range(12))
    assert [x["classes"] for x in found] == 2 * [x["classes"] for x in records(config, *stills)]
    videos = list((tmp_path / "sortie été").iterdir())
    assert {x.name for x in videos} == {"été 100%d.annotated.mp4", "été 100%d_2.annotated.mp4"}
    for video in videos:
        annotated, rate = read_clip(video)
        assert rate == 12
        difference = np.abs(np.array(annotated, int) - decoded)
        assert difference[:, 120:].mean() < 8 < difference[:, :18, :80].mean()


def test_a_damaged_video_is_named(tmp_path, config):
    clip = write_clip(tmp_path / "a.avi")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    assert "of its 12 frames" in invoke("run", config, clip).err
    clip.write_text("not a video")
    assert "a.avi: it is damaged" in refusal("run", config, clip)


def test_frames_that_the_encoder_loses_leave_no_file(tmp_path, config, monkeypatch):
    clip, real = write_clip(tmp_path / "a.avi"), cv2.VideoWriter

    class FullDisk:
        fourcc = real.fourcc

        def __init__(self, *arguments):
            writer = real(*arguments)
            self.isOpened, self.release, self.write = writer.isOpened, writer.release, id

    monkeypatch.setattr(cv2, "VideoWriter", FullDisk)
    outcome = invoke("run", config, clip, "--pictures", tmp_path / "out")
    assert outcome.status == 1
    assert "frames were lost" in outcome.err
    assert list((tmp_path / "out").iterdir()) == []


def test_a_camera_runs_for_the_frames_asked_and_is_released(tmp_path, config, camera):
    assert len(records(config, "camera:2", "--frames", 5, "--pictures", tmp_path)) == 5
    frames, rate = read_clip(tmp_path / "camera2.annotated.mp4")
    assert (len(frames), rate, camera.shown, camera.released) == (5, 30, 5, True)


def test_ctrl_c_ends_a_recording_whole(tmp_path, config, camera):
    camera.ctrl_c_at, handler = 7, signal.getsignal(signal.SIGINT)
    outcome = invoke("run", config, "camera:2", "--json", "--pictures", tmp_path)
    assert outcome.status == 130
    frames, _ = read_clip(tmp_path / "camera2.annotated.mp4")
    assert len(frames) == len(outcome.out.splitlines()) == 6
    assert camera.released
    assert signal.getsignal(signal.SIGINT) is handler


def test_an_unplugged_or_absent_camera(tmp_path, config, camera):
    outcome = invoke("run", config, "camera:2", "--pictures", tmp_path)
    assert outcome.status == 1
    assert "camera 2 stopped after 12 frames" in outcome.err
    assert len(read_clip(tmp_path / "camera2.annotated.mp4")[0]) == 12
    camera.present = False
    assert "cannot open camera 2" in refusal("run", config, "camera:2")
