"""Finding the parts of `tf.train.Example`s in a TFRecord file, without TensorFlow.

Parts are byte ranges of the file, so that indexing steps over the values without reading them.
"""

import io
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tfspk.base.errors import UnusableAudio
from tfspk.corpus.tfrecord import CHECKSUM_BYTES, masked_checksum

# Field numbers from TensorFlow's example.proto and feature.proto.
FEATURES, FEATURE_LISTS = 1, 2
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
ITEMS = _ENTRY = _KEY = 1
_VALUE = 2

_KINDS = {BYTES_LIST: "bytes", FLOAT_LIST: "floats", INT64_LIST: "integers"}
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LENGTH = struct.Struct("<Q")
_HEADER_BYTES = _LENGTH.size + CHECKSUM_BYTES
_MAX_RECORD_BYTES = 2**31  # The limit of protocol buffers.
_MAX_VARINT_BYTES = 10
_MAX_KEY_BYTES = 200
_MAX_FIELDS = 10_000
_COMPRESSED_MARKS = (b"\x1f\x8b\x08", b"\x78\x9c")


class Malformed(Exception):
    """What is wrong with a file. `opened` turns it into an error that names the file."""


class ByteRange(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise Malformed("it is not a regular file")
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise UnusableAudio(path, "unreadable", str(error.strerror)) from error
    except Malformed as error:
        raise UnusableAudio(path, "unreadable", str(error)) from error


def content(file: BinaryIO, span: ByteRange) -> bytes:
    file.seek(span.start)
    raw = file.read(span.size)
    if len(raw) < span.size:
        raise Malformed(f"it is truncated before byte {span.stop:,}")
    return raw


def records(file: BinaryIO) -> Iterator[ByteRange]:
    """Each record's message. Only the lengths are checked against their checksums."""
    size, position = file.seek(0, io.SEEK_END), 0
    if not size:
        raise Malformed("it has 0 bytes")
    while position < size:
        header = content(file, ByteRange(position, position + _HEADER_BYTES))
        if masked_checksum(header[: _LENGTH.size]) != header[_LENGTH.size :]:
            if position:
                raise Malformed(f"it is damaged at byte {position:,}")
            packed = header.startswith(_COMPRESSED_MARKS)
            raise Malformed("it is compressed; unpack it" if packed else "it is no TFRecord file")
        start, (length,) = position + _HEADER_BYTES, _LENGTH.unpack_from(header)
        if length > _MAX_RECORD_BYTES:
            raise Malformed(f"a record claims {length:,} bytes, and the limit is 2 GiB")
        position = start + length + CHECKSUM_BYTES
        if position > size:
            raise Malformed(f"it is truncated: it has {size:,} bytes and needs {position:,}")
        yield ByteRange(start, start + length)


def verified(file: BinaryIO, record: ByteRange, part: ByteRange) -> bytes:
    """The bytes of `part`, once the whole record around it has matched its checksum."""
    message = content(file, record)
    if masked_checksum(message) != file.read(CHECKSUM_BYTES):
        raise Malformed(f"the record at byte {record.start - _HEADER_BYTES:,} fails its checksum")
    return message[part.start - record.start : part.stop - record.start]


def fields(file: BinaryIO, message: ByteRange, number: int) -> Iterator[ByteRange]:
    """The content of each of a message's fields that has this number."""
    position = message.start
    for _ in range(_MAX_FIELDS):
        if position >= message.stop:
            return
        tag, start = _varint(file, position)
        if (wire_type := tag & 7) == _DELIMITED:
            length, start = _varint(file, start)
            stop = start + length
        elif wire_type == _VARINT:
            _, stop = _varint(file, start)
        elif wire_type in _FIXED_BYTES:
            stop = start + _FIXED_BYTES[wire_type]
        else:
            raise _no_protobuf(position)
        if stop > message.stop or not tag >> 3:
            raise _no_protobuf(position)
        if tag >> 3 == number:
            yield ByteRange(start, stop)
        position = stop
    raise Malformed(f"the message at byte {message.start:,} has over {_MAX_FIELDS:,} fields")


def named(file: BinaryIO, record: ByteRange, table: int, keys: tuple[str, ...]) -> list[ByteRange]:
    """The value of each key among a record's FEATURES or FEATURE_LISTS."""
    found = {}
    for entries in fields(file, record, table):
        for entry in fields(file, entries, _ENTRY):
            for key in fields(file, entry, _KEY):
                raw = content(file, ByteRange(key.start, min(key.stop, key.start + _MAX_KEY_BYTES)))
                found[raw.decode(errors="replace")] = next(
                    fields(file, entry, _VALUE), ByteRange(0, 0)
                )
    for name in keys:
        if name not in found:
            kind = "feature" if table == FEATURES else "feature list"
            raise Malformed(f"it has no {kind} '{name}' (it has {sorted(found)[:10]})")
    return [found[name] for name in keys]


def values(file: BinaryIO, feature: ByteRange, kind: int, key: str) -> ByteRange:
    """A feature's one string of bytes, or its packed numbers."""
    lists = list(fields(file, feature, kind))
    items = list(fields(file, lists[0], ITEMS)) if len(lists) == 1 else []
    if len(items) != 1 or not items[0].size:
        raise Malformed(f"its '{key}' is not one run of {_KINDS[kind]}")
    return items[0]


def _varint(file: BinaryIO, position: int) -> tuple[int, int]:
    """The number at `position`, and where it ends."""
    file.seek(position)
    value = 0
    for place, byte in enumerate(file.read(_MAX_VARINT_BYTES)):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    raise _no_protobuf(position)


def _no_protobuf(position: int) -> Malformed:
    return Malformed(f"it holds no valid tf.train.Example at byte {position:,}")
