"""Opens a model by path or name, picks the runtime for it, and offers the jobs that take one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from typing_extensions import Unpack

from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.corpus.kaldi.specifiers import table_named_by
from tfspk.curation import audit as auditing
from tfspk.curation import clustering
from tfspk.diarization import outputs
from tfspk.diarization.diarizer import Diarizer, DiarizingArguments
from tfspk.diarization.turns import Diarization
from tfspk.embedding.clips import Clip
from tfspk.embedding.embedder import Chunking, Embedded, Embedder
from tfspk.embedding.inputs import Data, open_inputs
from tfspk.evaluation import measuring
from tfspk.exporting.plan import Exported, plan_export
from tfspk.framework import start_tensorflow
from tfspk.importing.named import cache_folder, locate
from tfspk.restoring.embedders import open_embedder, tensorflow_networks
from tfspk.scoring.embeddings import Output
from tfspk.scoring.ids import id_array
from tfspk.verification.calibration import calibrating
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.model import Model
from tfspk.verification.voiceprint import voiceprints_of
from tfspk.verification.voiceprint_file import write_voiceprints

if TYPE_CHECKING:
    import keras

_Path = str | PathLike[str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class LoadedModel(Model):
    """A `Model`, with the methods that reach above the runtime."""

    def calibrate(
        self,
        data: Data,
        trials: _Path | None = None,
        *,
        far: float = 0.01,
        quality: Sequence[str] = (),
        cohort: bool = True,
        force: bool = False,
        allow_commands: bool = False,
        sample_rate: int | None = None,
    ) -> Calibration:
        """Fits a calibration and stores it with the model, as `tfspk-calibrate` does."""
        return calibrating.calibrate(
            self,
            data,
            trials,
            far=far,
            quality=quality,
            cohort=cohort,
            force=force,
            allow_commands=allow_commands,
            sample_rate=sample_rate,
        )

    def diarize(
        self, clip: Clip, sample_rate: int | None = None, **arguments: Unpack[DiarizingArguments]
    ) -> Diarization:
        """Who spoke when: the turns, and each speaker's centroid.

        Args:
            speakers, min_speakers, max_speakers: How many people there are, if that is known.
            by_channel: Each channel or audio track is one person, as in a recorded call.
            segmentation: The ONNX file of the model that detects overlap, or False for none. By
                default it is fetched once.
            gallery, threshold: Name the speakers who reach the gallery's threshold, or this one.
            enroll: Speakers to add to the gallery, as in `{"speaker2": "Ada"}`.
            seen: The result whose labels `enroll` uses: a `Diarization`, or its .json, .rttm or
                .html file. By default, the earlier results for this recording must agree on them.
            force: Enrol a speaker who looks like the wrong person.
            transcript: Whisper's JSON, SRT or VTT, whose words or lines get their speakers.
        """
        diarizer = Diarizer(self, arguments)
        return diarizer.run(diarizer.open(clip, sample_rate))

    def keras_model(self) -> keras.Model:
        """A fresh copy of the network, from a run, a SavedModel or a named model."""
        return tensorflow_networks().keras_model(self.stored)

    def with_views(self, views: int) -> Embedder:
        self.stored.require_weights(f"`views={views}`")
        return tensorflow_networks().with_views(self.embedder, self.stored, views)


def load(
    model: _Path,
    *,
    checkpoint: str | int | None = None,
    node: str | None = None,
    vad: bool | None = None,
    chunk_size: int = 2000,
    min_chunk_size: int = 25,
    normalize: bool = False,
) -> LoadedModel:
    """Opens a run, an export or a published model, to embed, verify, identify or label recordings.

    Args:
        model: A path, or a name from `tfspk.published_models()`, which is fetched at first use.
        checkpoint: Of a run: "best" (the default), "last", a step, "average" or "average:N".
        node: The layer to take as the embedding, if not the recipe's `embedding.node`.
        vad: Whether to cut out pauses before embedding. By default, as in the calibration.
        chunk_size: In frames. A longer clip is run in overlapping chunks.
        min_chunk_size: In frames. A shorter clip is refused.
        normalize: Scale each chunk's embedding, and their mean, to length 1.
    """
    chunking = Chunking(chunk_size, min_chunk_size, vad, normalize)
    loaded = open_model(model, checkpoint, node, chunking)
    _ = loaded.embedder  # Now, so that a server fails when it starts, and a run may go on training.
    return loaded


def open_model(
    model: _Path,
    checkpoint: str | int | None = None,
    node: str | None = None,
    chunking: Chunking | None = None,
) -> LoadedModel:
    """As `load`, but the network waits until it is needed."""
    return LoadedModel(open_stored(model, checkpoint), open_embedder, chunking, node)


def open_stored(model: _Path, checkpoint: str | int | None = None) -> StoredModel:
    if not isinstance(model, str | PathLike):
        raise UserError(f"The model is a {type(model).__name__}. Give its path or its name.")
    place = fspath(locate(model))
    if Path(place).expanduser().resolve().parent == (cache_folder() / "models").resolve():
        return StoredModel.open_cached(Path(place).expanduser(), checkpoint)
    return StoredModel.open(place, checkpoint)


def taking_any_model(
    job: Callable[Concatenate[Model, _Arguments], _Result],
) -> Callable[Concatenate[Model | _Path, _Arguments], _Result]:
    """Lets a job's `model` be a path or a name too."""

    @wraps(job)
    def opening(model: Model | _Path, *others: Any, **named: Any) -> _Result:
        return job(model if isinstance(model, Model) else open_model(model), *others, **named)

    return opening


evaluate = taking_any_model(measuring.evaluate)
calibrate = taking_any_model(calibrating.calibrate)
cluster = taking_any_model(clustering.cluster)
audit = taking_any_model(auditing.audit)
diarize = taking_any_model(outputs.diarize)


@taking_any_model
def extract(
    model: Model,
    data: Data,
    output: _Path | None = None,
    *,
    voiceprints: bool = False,
    sample_rate: int | None = None,
    allow_commands: bool = False,
) -> Embedded:
    """An embedding for each usable utterance, as `tfspk-extract` makes them.

    Args:
        data: Any corpus, a Kaldi rspecifier, or (clip, speaker) pairs at `sample_rate` Hz.
        output: An .npz, a Kaldi .ark or a wspecifier, to write them to as well.
        voiceprints: Check each clip as a decision would, leave out those that fail, and store in
            the .npz what `Model.read_voiceprints` needs.
    """
    writer = None if output is None else Output.parse(fspath(output), allow_commands)
    if writer is not None and isinstance(data, str | Path):
        table = table_named_by(data)
        if Path(table.place if table else data).expanduser().resolve() in writer.files:
            raise UserError(f"`output={output}` would overwrite the input. Name another file.")
    if voiceprints and (writer is None or writer.is_kaldi):
        raise UserError("`voiceprints` are stored in an .npz file. Give one as `output`.")
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    model.card.require_fit(corpus)
    if voiceprints and writer is not None:
        found = voiceprints_of(model.embedder, corpus, skip=True)
        write_voiceprints(Path(writer.place), found, model.fingerprint)
        vectors, seconds, *_ = zip(*found.values(), strict=True)
        return Embedded(id_array(found), np.array(vectors), np.array(seconds))
    if writer is not None:
        writer.check_ids(corpus.ids)
    embeddings = model.embedder.extract(corpus)
    if writer is not None:
        writer.write(embeddings)
    return embeddings


def export(
    run: _Path | Model,
    output: _Path | None = None,
    *,
    format: str | None = None,
    int8: bool = False,
    cohort: bool = True,
    checkpoint: str | int | None = None,
    node: str | None = None,
) -> Exported:
    """Writes a model for deployment and checks that it gives the same outputs, as `tfspk-export`.

    Args:
        run: A run, a SavedModel, a published model's name, or any of them loaded.
        output: By default in the run's folder `export`.
        format: "savedmodel", "onnx", "sherpa" or "tflite". By default, as `output` ends.
        int8: Store TFLite weights in 8 bits.
        cohort: False leaves out the embeddings of the calibration's cohort, and with them the
            calibration, whose threshold needs them.
    """
    if isinstance(run, Model):
        checkpoint = run.stored.checkpoint if checkpoint is None else checkpoint
        node = node or run.card.params.embedding.node
        run = run.stored.location
    place = None if output is None else Path(output).expanduser()
    plan = plan_export(open_stored(run, checkpoint), place, format, int8, node, cohort)
    start_tensorflow()
    from tfspk.exporting.export import carry_out

    return carry_out(plan)
