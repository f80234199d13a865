"""`tfspk.calibrate`: a threshold from a corpus, and a cohort that carries it to other channels."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import without_silence
from tfspk.base.arguments import File, name_of, opened
from tfspk.base.errors import UserError
from tfspk.base.files import check_writable
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Corpus
from tfspk.corpus.pairs import open_pairs
from tfspk.corpus.table import ReadOptions
from tfspk.embedding.embedder import Embedder
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.evaluation import ScoringOptions, evaluate
from tfspk.scoring.ids import id_array
from tfspk.scoring.speakers import TrialClips, trial_speakers
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.channels import Channel, common_channels
from tfspk.verification.calibration.cohort import FEWEST_SPEAKERS, Cohort
from tfspk.verification.calibration.fitting import (
    WITHOUT_A_COHORT,
    check_fit,
    fit_calibration,
    require_enough,
)
from tfspk.verification.calibration.profile import ordinary_covariance
from tfspk.verification.calibration.storage import calibration_file, store_calibration
from tfspk.verification.corpus_trials import CorpusTrials
from tfspk.verification.model import LoadedModel
from tfspk.verification.voiceprint import Voiceprint, try_voiceprints, voiceprints_in

log = logging.getLogger(__name__)

# Half of the drawn trials are impostors, so this many times 1 / rate gives 100 false accepts.
_DRAWN_FOR_A_RATE, _FEWEST_DRAWN, _MOST_DRAWN = 200, 100_000, 4_000_000
_MOST_SPEAKERS, _CLEAN_CLIPS, _CLIPS_A_CHANNEL = 120, 360, 30
_LONGEST_SECONDS = 6
_FEWEST_USEFUL_SPEAKERS, _MOST_USEFUL_MISSES = 3, 0.9
_CLEARLY_MORE_MISSES = 0.2
_CHECK_THE_FOLDERS = "Check that the data has one person in each folder, as in <speaker>/**/<audio>"


def calibrate_model(
    model: LoadedModel,
    corpus: Corpus,
    trials: File | Trials | None,
    far: float,
    quality: str | Sequence[str],
    cohort: bool,
    force: bool,
) -> Calibration:
    """Fits a calibration and stores it. `Model.calibrate` describes the arguments."""
    stored, measures = model.stored, check_fit(far, quality)
    _require_served_node(model)
    check_writable(calibration_file(stored))
    listed = opened(trials, read_trials)
    if listed is not None and listed.is_target is None:
        name = name_of(trials, "The trial list")
        raise UserError(f"{name} has no labels. Write lines such as '1 enrol test'.")
    count = max(_FEWEST_DRAWN, math.ceil(min(_DRAWN_FOR_A_RATE / far, _MOST_DRAWN)))
    chosen = CorpusTrials.choose(corpus, model.card, listed, most_drawn=count)
    require_enough(chosen.trials, far)
    _warn_of_single_sessions(chosen.corpus)

    heard = voiceprints_in(model.embedder, chosen.corpus)
    embeddings = Embeddings(id_array(heard), np.array([each.vector for each in heard.values()]))
    kept, facts = chosen.among({name: each.seconds for name, each in heard.items()}, ClipFacts())
    clips = TrialClips.of(kept)
    ids = embeddings.ids[clips.rows_in(embeddings.ids, chosen.embedded_name)]
    speakers = dict(zip(ids, trial_speakers(kept, clips, facts.speakers), strict=True))
    built = _cohort_of(model.embedder, chosen.corpus, heard, speakers, far) if cohort else None
    fitted = fit_calibration(
        embeddings,
        kept,
        far,
        quality=measures,
        facts=facts,
        cohort=built,
        where=chosen.embedded_name,
    )
    log.info("Fitted on %s trials among %s clips.", f"{len(kept):,}", f"{len(kept.ids):,}")
    fitted = replace(fitted, fingerprint=model.fingerprint, vad=bool(model.embedder.chunking.vad))
    if not force:
        _require_useful(fitted, len(set(speakers.values())))
        if (earlier := model.calibration) is not None:
            options = ScoringOptions(calibration=earlier, facts=facts, resamples=0)
            misses = evaluate(embeddings, kept, options).summary()["miss_rate"]
            _require_no_worse(fitted, earlier, misses, lost_cohort=cohort and not fitted.cohort)
    store_calibration(stored, fitted)
    if stored.project is not None:
        log.info(
            "Stored in %s. It applies to what is run in this folder.", calibration_file(stored)
        )
    if not stored.is_export:
        log.info("Exports made from now on carry it; earlier ones do not.")
    return fitted


def _require_useful(fitted: Calibration, speakers: int) -> None:
    if speakers < _FEWEST_USEFUL_SPEAKERS or fitted.miss_rate > _MOST_USEFUL_MISSES:
        raise UserError(
            f"This calibration would be useless: it rests on {speakers} speakers, and would refuse "
            f"{fitted.miss_rate:.1%} of owners. Nothing was stored. {_CHECK_THE_FOLDERS}, or give "
            "`force` to store it anyway."
        )


def _require_no_worse(
    fitted: Calibration, stored: Calibration, misses_here: float, lost_cohort: bool
) -> None:
    """More misses are no fault at a stricter rate, or on data where the stored one has more still.

    Args:
        misses_here: The stored calibration's miss rate on the new data.
    """
    is_excused = (
        fitted.false_accept_rate < stored.false_accept_rate
        or misses_here > fitted.miss_rate + _CLEARLY_MORE_MISSES / 2
        or {term.measure for term in fitted.quality} != {term.measure for term in stored.quality}
    )
    if fitted.miss_rate > stored.miss_rate + _CLEARLY_MORE_MISSES and not is_excused:
        raise UserError(
            f"This calibration would refuse {fitted.miss_rate:.1%} of owners, where the stored one "
            f"refuses {stored.miss_rate:.1%}, so the stored one stays. {_CHECK_THE_FOLDERS}, or "
            "give `force` to replace it anyway."
        )
    if lost_cohort and stored.cohort is not None:
        raise UserError(
            "This data gives no cohort, and the stored calibration has one, so the stored one "
            "stays. Give more speakers, or give `force` to replace it anyway."
        )


def _cohort_of(
    embedder: Embedder,
    corpus: Corpus,
    heard: dict[str, Voiceprint],
    speakers: dict[str, str],
    far: float,
) -> tuple[Cohort, list[str]] | None:
    """Some of the clips as they are and through each channel, and their speakers' names."""
    random = np.random.default_rng(0)
    row_of = {name: row for row, name in enumerate(corpus.ids)}
    ids = random.permutation(id_array(speakers))
    names = list(dict.fromkeys(speakers[each] for each in ids))[:_MOST_SPEAKERS]
    lack = None
    if heard[ids[0]].profile is None:
        lack = "it is made from recordings of speech, in mono"
    elif len(names) < FEWEST_SPEAKERS:
        lack = f"it takes {FEWEST_SPEAKERS} speakers, and there are {len(names)}"
    if lack:
        log.warning("No cohort: %s. %s", lack, WITHOUT_A_COHORT)
        return None

    own = [[each for each in ids if speakers[each] == name] for name in names]
    # Speaker after speaker, so that each channel gets as many voices as it can.
    turns = [
        (number, some[n % len(some)])
        for n in range(_CLEAN_CLIPS)
        for number, some in enumerate(own)
    ]
    members = [(0, number, heard[each]) for number, each in dict.fromkeys(turns[:_CLEAN_CLIPS])]
    channels, count = list(common_channels()), min(_CLIPS_A_CHANNEL, len(members))
    with ProgressBar("Making the cohort", len(channels)) as bar:
        for place, channel in enumerate(channels):
            some = turns[place * count :][:count]
            clips = [_through(channel, corpus, row_of[each], random) for _, each in some]
            members += [
                (place + 1, some[at][0], each) for at, each in _hear(embedder, clips).items()
            ]
            bar.update(place + 1)
    kinds, numbers, prints = zip(*members, strict=True)
    vectors, profiles = (
        np.array([getattr(x, name) for x in prints]) for name in ("vector", "profile")
    )
    return Cohort.fit(
        vectors, profiles, np.array(numbers), np.array(kinds), ordinary_covariance(), far
    ), names


def _through(channel: Channel, corpus: Corpus, row: int, random: np.random.Generator) -> NDArray:
    waveform, rate = without_silence(corpus.waveform(row)), corpus.content.sample_rate  # type: ignore[union-attr]
    count = min(len(waveform), _LONGEST_SECONDS * rate)
    return channel(waveform.read((len(waveform) - count) // 2, count), rate, random)


def _hear(embedder: Embedder, clips: list[NDArray]) -> dict[int, Voiceprint]:
    """By place. What a channel has made unusable is left out, and that is no news."""
    corpus = open_pairs(
        [(clip, "anybody") for clip in clips], ReadOptions(embedder.card.sample_rate), None
    )
    found, _ = try_voiceprints(embedder, corpus)
    return {int(corpus.items[row]): voiceprint for row, voiceprint in found.items()}


def _warn_of_single_sessions(corpus: Corpus) -> None:
    if not corpus.labelled:
        return
    varied = sum(np.ptp(corpus.sessions[rows]) > 0 for rows in corpus.rows_by_label())
    if 2 * varied < len(corpus.label_names):
        log.warning(
            "%d of these %d speakers have one session each, as far as the data tells, so expect "
            "more misses than are stated. Give several, as in <speaker>/<session>/<clip>.",
            *(len(corpus.label_names) - varied, len(corpus.label_names)),
        )


def _require_served_node(model: LoadedModel) -> None:
    """A calibration at another node would never apply to what an export serves."""
    served, node = (card.params.embedding.node for card in (model.stored.card, model.card))
    if model.stored.is_export and node != served:
        raise UserError(
            f"{model.stored.location} serves the node '{served}', so that is the one to "
            f"calibrate. Drop `node`, or export with `node={node}` first."
        )
