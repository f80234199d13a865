"""Records clips again in a real Chromium, as a web page's log-in would: through getUserMedia with
its noise suppression, echo cancelling and gain control, and MediaRecorder's Opus, in real time.
"""

import base64
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright
from scipy import signal

from tfspk.audio import read_audio

RATE, BROWSERS = 16_000, 4
FLAGS = [
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
    "--disable-background-networking",
    "--disable-component-update",
]
RECORD = """async seconds => {
    const audio = {noiseSuppression: true, echoCancellation: true, autoGainControl: true};
    const recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({audio}));
    const recorded = new Promise(done => recorder.ondataavailable = event => done(event.data));
    recorder.start();
    await new Promise(done => setTimeout(done, 1000 * seconds));
    recorder.stop();
    const reader = new FileReader();
    reader.readAsDataURL(await recorded);
    await new Promise(done => reader.onload = done);
    return reader.result.split(",").pop();
}"""


def through_browser(clips: list[np.ndarray]) -> list[np.ndarray]:
    shares = np.array_split(np.arange(len(clips)), BROWSERS)
    with ThreadPoolExecutor(BROWSERS) as pool:
        parts = pool.map(_record, [[clips[row] for row in rows] for rows in shares])
        return [clip for part in parts for clip in part]


def _record(clips: list[np.ndarray]) -> list[np.ndarray]:
    """Plays the clips in a row as the microphone, and finds each again in the recording."""
    played = np.concatenate([np.pad(clip, (RATE, 0)) for clip in clips])
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        soundfile.write(folder / "microphone.wav", played, RATE)
        (folder / "page.html").write_text("<!doctype html><title>Log in</title>")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*FLAGS, f"--use-file-for-fake-audio-capture={folder}/microphone.wav%noloop"],
            chromium_sandbox=os.geteuid() != 0,
        )
        page = browser.new_page()
        page.goto((folder / "page.html").as_uri())
        content = page.evaluate(RECORD, 1.02 * len(played) / RATE + 2)
        browser.close()
        (folder / "recorded.webm").write_bytes(base64.b64decode(content))
        recorded = read_audio(folder / "recorded.webm", RATE)
    found, end = [], 0
    for clip in clips:
        near = recorded[end : end + len(clip) + 3 * RATE]
        start = end + int(np.abs(signal.correlate(near, clip, "valid")).argmax())
        found.append(recorded[start : (end := start + len(clip))])
    return found
