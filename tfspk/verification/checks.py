"""The checks that a clip must pass before it is embedded for a decision, and what they find."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfspk.audio.speech import faint_speech_seconds, speech_spans
from tfspk.audio.waveform import Waveform
from tfspk.base.errors import UnusableAudio, UserError

# Both rise with the seconds of sound, since a long noise has more chances to pass for speech.
_CERTAINTY_BY_SECONDS = ((0.5, 1.5), (0.8, 0.99))
_LEAST_SPEECH_BY_SECONDS = ((0, 0.8, 5, 30), (0, 0.5, 0.5, 3))


@dataclass(frozen=True)
class Finding:
    """Something that is wrong with a clip, or with a pair of clips.

    Attributes:
        code: A stable name for the kind of fault, which a program can act on.
        message: What is wrong, in words that are fit for an end user. It holds no path.
        remedy: What can be done about it.
        clip: The clip's path or id, if the fault lies in one clip.
        speaker: The name that the clip was to be enrolled under, if any.
    """

    code: str
    message: str
    remedy: str = ""
    clip: str | None = None
    speaker: str | None = None


class NoSpeech(UnusableAudio):
    """A clip holds too little speech to say whose voice it is."""

    code = "no_speech"

    def __init__(self, source: str, detail: str) -> None:
        cause = f"{source} has too little speech: {detail}."
        UserError.__init__(self, cause, "Give a recording of someone speaking.", path=source)
        self.source, self.reason, self.detail = source, "without speech", detail


@dataclass(frozen=True)
class CheckedClip:
    """A clip that is ready to embed, with the seconds of speech in it if those can be measured."""

    waveform: Waveform
    speech: float | None = None


def require_speech(clip: CheckedClip) -> CheckedClip:
    """Measures the speech, and refuses noise, tones and music."""
    sound = clip.waveform
    certainty = float(np.interp(sound.seconds, *_CERTAINTY_BY_SECONDS))
    least = float(np.interp(sound.seconds, *_LEAST_SPEECH_BY_SECONDS))
    speech = float(np.diff(speech_spans(sound, certainty)).sum() / sound.sample_rate)
    if speech < least:  # Distant or noisy talk may make up for it.
        speech = max(speech, faint_speech_seconds(sound, certainty))
    if speech < least:
        amounts = f"{speech:.1f} s in {sound.seconds:.1f} s of sound"
        raise NoSpeech(sound.name, f"{amounts}, where {least:.1f} s is the least")
    return CheckedClip(sound, speech)


# They run in order. Each passes the clip on with what it has measured, or raises UnusableAudio.
CHECKS: tuple[Callable[[CheckedClip], CheckedClip], ...] = (require_speech,)
