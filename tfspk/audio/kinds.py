"""Tells from a file's suffix and first bytes whether it is audio, and whether it has a header."""

import codecs
import re
import shlex
from typing import NamedTuple

MAGIC_BYTES = 1024


class Coding(NamedTuple):
    """How mono sound with no header is stored."""

    name: str  # A subtype of libsndfile in capitals, or a demuxer of FFmpeg in lower case.
    sample_rate: int = 8000
    bits: int | None = None  # The size of a sample, for G.726, which has several.


def _suffixes(words: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in words.split())


_LINEAR_RATES = {"": 8000, "44": 44100} | {
    str(khz): 1000 * khz for khz in (8, 12, 16, 24, 32, 48, 96, 192)
}
# The suffixes of Asterisk, FreeSWITCH, Dialogic and SoX.
HEADERLESS = {
    **dict.fromkeys([".ulaw", ".mulaw", ".pcmu", ".ul", ".ulw", ".mu", ".g711u"], Coding("ULAW")),
    **dict.fromkeys([".alaw", ".pcma", ".al", ".alw", ".g711a"], Coding("ALAW")),
    **{
        f".{stem}{khz}": Coding("PCM_16", rate)
        for stem in ("sln", "slin")
        for khz, rate in _LINEAR_RATES.items()
    },
    ".r8": Coding("PCM_16"),
    ".r16": Coding("PCM_16", 16000),
    ".r24": Coding("PCM_24", 24000),
    ".r32": Coding("PCM_32", 32000),
    ".gsm": Coding("GSM610"),
    ".vox": Coding("VOX_ADPCM"),
    ".vox6": Coding("VOX_ADPCM", 6000),
    ".vox8": Coding("VOX_ADPCM"),
    **dict.fromkeys([".g722", ".722"], Coding("g722", 16000)),
    **{f".g726-{8 * bits}": Coding("g726le", bits=bits) for bits in (2, 3, 4, 5)},
    ".g729": Coding("g729"),
}
# Programs disagree on these: .pcm is mu-law to Asterisk, and 16 bits at any rate to most others.
# The table gives the commonest meaning of each suffix, in words and as FFmpeg's options.
_LINEAR = ("16-bit mono at 8 kHz", "-f s16le -ar 8000 -ac 1")
AMBIGUOUS = {
    **dict.fromkeys([".raw", ".pcm", ".l16", ".s16", ".s16le", ".sw"], _LINEAR),
    ".g711": ("mu-law mono at 8 kHz", "-f mulaw -ar 8000 -ac 1"),
    ".g726": ("G.726 at 32 kbit/s", "-f g726le -code_size 4 -ar 8000"),
}
WITH_HEADER = _suffixes(
    "wav wave wav16 wav49 w64 rf64 bwf aif aiff aifc au snd caf voc flac ape wv sph nist wv1 wv2 "
    "ogg oga opus spx mp2 mp3 m4a m4b aac ac3 eac3 amr awb 3ga qcp dss wma weba mka mp4 m4v mov "
    "3gp 3g2 webm mkv avi flv wmv asf ogv mpg mpeg vob ts m2ts mts mxf"
)
# Source code has these suffixes too.
SHARED_WITH_TEXT = _suffixes("ts mts sln al mu")
# Binary files that often lie beside recordings.
NOT_SOUND = _suffixes(
    "jpg jpeg png gif webp bmp tif tiff heic avif ico pdf doc docx xls xlsx ods odt pptx db npy "
    "npz pt pth pkl h5 ark parquet onnx tflite sqlite pyc txt csv tsv json srt vtt rttm textgrid"
)

# These signatures are long enough that raw samples never match one by chance.
_HEADER = re.compile(
    rb"(RIF[FX]|RF64)....(WAVE|AVI )|riff.\x91|fLaC|OggS|ID3[\x02-\x04]\x00|FORM....AIF|NIST_1A"
    rb"|\.snd|caff|#!AMR|#!iLBC|\x1aE\xdf\xa3|0&\xb2u|FLV\x01|wvpk|MAC [^ -~]|Creative Voice"
    rb"|....ftyp(?!hei|avif|mif1|crx )"  # Those brands are photographs.
    rb"|\xff[\xe2\xe3\xf0-\xfb].{2,40}(Xing|Info|LAME|Lavc)",
    re.DOTALL,
)
_PACKETS = re.compile(
    rb"\x00\x00\x01\xba.{8,17}\x00\x00\x01"  # MPEG-PS
    rb"|(....)?G[\x00-\x1f@].{186}(?(1)(....G.{187}){4}|(G.{187}){4})",  # MPEG-TS, or M2TS
    re.DOTALL,
)
_BARE_MPEG = re.compile(rb"\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x7f]")


def has_header(magic: bytes) -> bool:
    """Whether a file that begins with these bytes says how its sound or video is stored."""
    return bool(_HEADER.match(magic) or (_PACKETS.match(magic) and not is_text(magic)))


def may_be_mpeg(magic: bytes) -> bool:
    """Whether these bytes could begin mp3 or AAC frames. Raw samples often match too."""
    return bool(_BARE_MPEG.match(magic))


def is_text(magic: bytes) -> bool:
    """Whether these bytes begin a text file."""
    has_mark = magic.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if has_mark and 3 * magic.count(0) > len(magic):
        magic = magic.decode("utf-16", "ignore").encode()
    # Quiet A-law is a run of the letter U, so text must also have a space or a line end.
    if _CONTROL.search(magic) or not (b" " in magic or b"\n" in magic):
        return False
    # Allow for a character that is cut off at the end, and for some accents in another encoding.
    return magic.decode(errors="replace").count("\ufffd") <= 1 + len(magic) // 10


def how_to_convert(suffix: str) -> str:
    """Why a file with an AMBIGUOUS suffix is not read, and a command that makes it readable.

    The command names no path, since this becomes part of a message that a server may pass on.
    """
    meaning, options = AMBIGUOUS[suffix]
    return (
        f"it has no header, and {suffix} does not say how its samples are stored; give it a suffix "
        f"that does, such as .ulaw, .alaw, .sln or .sln16, or if it is {meaning}, run "
        f"`ffmpeg {options} -i FILE FILE.wav`"
    )


def with_path(detail: str, path: str) -> str:
    """Fills in the command of `how_to_convert`, if `detail` has one, for a corpus's own reports."""
    return detail.replace("-i FILE FILE.wav", shlex.join(["-i", path, f"{path}.wav"]))
