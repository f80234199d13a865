"""Crops from whole shards read in order, in TensorFlow operations alone.

This is for object stores, where a request a crop is too slow, and for the tf.data service, whose
workers run no Python.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.base.system import usable_cores
from tfspk.config import Params
from tfspk.corpus import Corpus
from tfspk.corpus.prepared import PCM_SCALE, ShardReader, bytes_per_step, payload_key
from tfspk.pipeline import crops
from tfspk.pipeline.augment import Batch, SoundOp
from tfspk.pipeline.crops import Crops, Finish, Portion, no_autograph, pad_to, segment_keys
from tfspk.pipeline.sounds import SoundSource

_SHARDS_AT_ONCE = 8
_ENDLESS = 2**62
_BANK_SOUNDS, _BANK_SECONDS = 256, 4


class StreamedSource:
    """The stream depends on the seed and on the step at which it was started."""

    def __init__(self, corpus: Corpus, params: Params) -> None:
        self.corpus, self.params = corpus, params
        if not isinstance(corpus.reader, ShardReader):
            raise corpus.error(
                "cannot be streamed, which data.stream, `data_service` and object stores need.",
                "Give one folder that tfspk-prepare wrote as TFRecords, at the recipe's sample "
                "rate. A tagger's pairs need local data.",
                "unsupported",
            )
        self._shards = corpus.reader.shards_of(corpus.items)
        # Records are matched to rows by a hash of their ids. A record with no row is held out.
        names = [name.encode("utf-8", "surrogateescape") for name in corpus.ids]
        hashes = _hash(tf.constant(names)).numpy()
        order = np.argsort(hashes)
        self._hashes, self._rows = tf.constant(hashes[order]), tf.constant(order, tf.int32)
        self._draws = tf.constant(crops.draws_per_pass(corpus, params)[order], tf.float32)
        self._step_bytes = bytes_per_step(corpus.content)

    def dataset(self, first_step: int, part: Portion, finish: Finish) -> tf.data.Dataset:
        data, size = self.params.data, self.params.train.batch_size // part.workers
        group = data.segments_per_speaker
        if size % group:
            raise UserError(
                f"A streamed worker's {size} segments must be a multiple of "
                f"data.segments_per_speaker ({group}).",
                "Change the batch size.",
                code="invalid_parameter",
            )
        seed = int(np.random.default_rng([self.params.seed, first_step]).integers(_ENDLESS))
        # Each number is one visit to a shard, and all randomness follows from it. So the service's
        # workers, which share the numbers out, never repeat each other.
        visits = tf.data.Dataset.range(part.number, _ENDLESS, part.workers)
        at_once = min(len(self._shards), _SHARDS_AT_ONCE)
        excerpts = visits.interleave(
            lambda visit: self._read_shard(seed, visit), at_once, None, at_once, True
        ).shuffle(data.shuffle_buffer, seed)
        if group > 1:
            speakers = tf.constant(self.corpus.labels)
            excerpts = excerpts.group_by_window(
                lambda excerpt, row, key: tf.cast(speakers[row], tf.int64),
                lambda _, same: same,
                group,
            )

        @no_autograph
        def batch(excerpts: tf.Tensor, rows: tf.Tensor, keys: tf.Tensor) -> Batch:
            return finish(self._crops(excerpts, rows, keys), keys)

        batches = excerpts.batch(size, drop_remainder=True)
        return batches.map(batch, crops.PARALLEL_BATCHES, deterministic=True)

    def as_operation(self, kind: str, sounds: SoundSource) -> SoundOp:
        """Draws a bank of sounds beforehand, which travels with the graph."""
        samples = _BANK_SECONDS * self.params.frontend.sample_rate

        def make(number: int) -> np.ndarray:
            sound = sounds(np.random.default_rng([self.params.seed, number]), samples, -1)
            return np.round(sound / max(np.abs(sound).max(), 1e-9) * (PCM_SCALE - 1))

        with ThreadPoolExecutor(usable_cores()) as pool:
            made = [sound.astype(np.int16) for sound in pool.map(make, range(_BANK_SOUNDS))]
        longest = max(map(len, made))
        bank = tf.constant(np.stack([np.pad(sound, (0, longest - len(sound))) for sound in made]))

        def draw(key: tf.Tensor, wanted: tf.Tensor, speaker: tf.Tensor) -> tf.Tensor:
            choice, start = tf.unstack(tf.random.stateless_uniform([2], key, 0, 2**30, tf.int32))
            sound = tf.cast(bank[choice % _BANK_SOUNDS], tf.float32)
            return sound if kind == "rooms" else _cycled(sound, start % longest, wanted)

        return draw

    def cause_of(self, error: tf.errors.OpError) -> Exception:
        """TensorFlow's message for a damaged record names no file, so the shards are read again."""
        if isinstance(error, tf.errors.ResourceExhaustedError):
            return error
        for shard in self._shards if isinstance(error, tf.errors.DataLossError) else ():
            try:
                tf.data.TFRecordDataset(shard).reduce(0, lambda count, _: count + 1)
            except tf.errors.DataLossError:
                cause, remedy = f"The shard {shard} is damaged.", "Copy it again, and resume."
                return UserError(cause, remedy, path=shard, code="damaged_file")
        reason = error.message.rpartition("}} ")[2].partition(" [Op:")[0].strip().splitlines()[0]
        name = self.corpus.name
        return UserError(f"Cannot stream {name}: {reason}", path=name, code="unreadable_file")

    @no_autograph
    def _read_shard(self, seed: int, visit: tf.Tensor) -> tf.data.Dataset:
        """Each pass over the data takes the shards in another order."""
        count = len(self._shards)
        order = tf.argsort(segment_keys(seed, visit // count, count)[:, 0])
        records = tf.data.TFRecordDataset(tf.gather(self._shards, order[visit % count]))
        stream = segment_keys(seed + 1, visit, 1)[0, 0]
        return records.enumerate().flat_map(
            lambda number, record: self._excerpts_of(record, stream, number)
        )

    @no_autograph
    def _excerpts_of(
        self, record: tf.Tensor, stream: tf.Tensor, number: tf.Tensor
    ) -> tf.data.Dataset:
        """Gives (bytes, row, key) as often as the row's weight asks, cut to the longest crop."""
        key = payload_key(self.corpus.content)
        text = tf.io.FixedLenFeature([], tf.string)
        fields = tf.io.parse_single_example(record, {"id": text, key: text})
        name = _hash(fields["id"])
        index = tf.searchsorted(self._hashes, name[tf.newaxis])[0] % len(self.corpus)
        chance = tf.random.stateless_uniform([], tf.stack([~stream, number]))
        draws = tf.cast(self._draws[index] + chance, tf.int32)
        keys = segment_keys(stream, number, tf.where(self._hashes[index] == name, draws, 0))
        payload, row = fields[key], self._rows[index]

        def cut(key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            if self.params.data.whole_utterances:
                return payload, row, key
            longest = self.corpus.length_of(self.params.data.max_frames, self.params)
            size = math.ceil(longest * max(self.params.augment.speeds))
            return self._part_of(payload, size, ~key), row, key

        return tf.data.Dataset.from_tensor_slices(keys).map(cut)

    def _part_of(self, payload: tf.Tensor, size: tf.Tensor | int, key: tf.Tensor) -> tf.Tensor:
        spare = tf.maximum(tf.strings.length(payload) // self._step_bytes - size, 0)
        start = tf.random.stateless_uniform([], key, 0, spare + 1, tf.int32)
        return tf.strings.substr(payload, start * self._step_bytes, size * self._step_bytes)

    def _crops(self, excerpts: tf.Tensor, rows: tf.Tensor, keys: tf.Tensor) -> Crops:
        """Does in TensorFlow operations what `indexed.read_crops` does in Python."""
        params, count = self.params, excerpts.shape[0]
        group, choices = params.data.segments_per_speaker, params.augment.class_speeds
        draws = tf.random.stateless_uniform([count + 1], -keys[0], 0, 2**30, tf.int32)
        speeds = tf.repeat(draws[:count:group] % len(choices), group)
        factors = tf.gather(tf.constant(choices, tf.float64), speeds)
        shortest = self.corpus.length_of(params.encoder.min_frames, params)
        sizes = [self.corpus.length_of(frames, params) for frames in params.data.frame_counts]
        size = tf.gather(sizes, draws[count] % len(sizes))
        if params.data.whole_utterances:
            lengths = tf.cast(tf.strings.length(excerpts) // self._step_bytes, tf.float64) / factors
            size = _bucket(tf.maximum(tf.reduce_max(lengths), shortest))
        most, least = (
            tf.cast(tf.math.ceil(tf.cast(length, tf.float64) * factors), tf.int32)
            for length in (size, shortest if params.data.padded else size)
        )
        capacity, specs = tf.reduce_max(most), Crops.specs(self.corpus, count)

        def crop(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            values = self._decode(self._part_of(excerpts[row], most[row], keys[row] + 1))
            length = tf.maximum(tf.shape(values)[0], least[row])
            return pad_to(_cycled(values, 0, length), capacity, axis=0), length

        signature = tf.TensorSpec(specs.inputs.shape[1:]), tf.TensorSpec([], tf.int32)
        inputs, lengths = tf.map_fn(crop, tf.range(count), fn_output_signature=signature)
        longest = tf.reduce_max(lengths)
        values = [inputs[:, :longest], lengths, rows, speeds, size]
        return Crops(*map(tf.ensure_shape, values, [spec.shape for spec in specs]))

    def _decode(self, payload: tf.Tensor) -> tf.Tensor:
        if isinstance(self.corpus.content, Audio):
            return tf.cast(tf.io.decode_raw(payload, tf.int16), tf.float32) / PCM_SCALE
        return tf.reshape(tf.io.decode_raw(payload, tf.float32), [-1, self.corpus.width])


def _hash(names: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(names, 2**63 - 1)


def _cycled(values: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor) -> tf.Tensor:
    times = (start + size - 1) // tf.shape(values)[0] + 1
    return tf.tile(values, [times, 1][: values.shape.rank])[start : start + size]


def _bucket(length: tf.Tensor) -> tf.Tensor:
    """Does in TensorFlow operations what `indexed.bucket` does in Python."""
    halves = tf.math.ceil(2 * tf.math.log(length) / math.log(2))
    return tf.cast(tf.math.ceil(2 ** (halves / 2)), tf.int32)
