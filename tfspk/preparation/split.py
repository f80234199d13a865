"""Seeded validation splits and trial lists. They use ids, labels and sessions, never the audio."""

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.config.params import EDITION
from tfspk.corpus.table import NO_SESSION, Corpus
from tfspk.scoring.metrics import FEWEST_SPEAKERS
from tfspk.scoring.speakers import numbered
from tfspk.scoring.trials import Trials

_AUTOMATIC_SHARE = 0.05
_FEWEST_SPEAKERS, _MOST_SPEAKERS = 4, 40
_MOST_CLIPS = 1000

# Each choice has a random stream of its own, so that one seed does not tie them together.
_SPEAKER_STREAM, _CLIP_STREAM, _TRIAL_STREAM = range(3)


def hold_out_speakers(
    corpus: Corpus, count: int | None = None, seed: int = 0, edition: int = EDITION
) -> tuple[Corpus, Corpus | None]:
    """Splits off whole speakers, and returns (train, valid).

    Only speakers with several clips can give target trials, so only they are held out, and first
    those with several sessions. Nobody is held out of multi-label data.

    Args:
        count: 0 holds out nobody. None takes 5% of the speakers with several clips, from 4 to 40
            but never over a third of them. If that is fewer than 2, valid is None. If enough
            speakers have several sessions to give the EER a confidence interval, None takes no
            speaker with a single session.
        edition: The version of this rule, so that an old run resumes with its own split. Edition 1
            takes half of the speakers with several sessions first, then those with one session,
            and then the other half.
    """
    if corpus.tags is not None:
        if count:
            raise _multi_label(corpus, "hold out speakers of")
        return corpus, None
    rows_of = corpus.rows_by_label()
    eligible = [label for label, rows in enumerate(rows_of) if len(rows) > 1]
    sessions = sessions_of(corpus) if edition > 1 else corpus.sessions
    shuffled = np.random.default_rng([seed, _SPEAKER_STREAM]).permutation(eligible)
    has_sessions = np.array([np.ptp(sessions[rows_of[label]]) > 0 for label in shuffled], bool)
    preferred_count = has_sessions.sum() if edition > 1 else has_sessions.sum() // 2
    preferred, reserved = np.split(shuffled[has_sessions], [preferred_count])
    if count is None:
        wanted = round(_AUTOMATIC_SHARE * len(eligible))
        count = min(max(wanted, _FEWEST_SPEAKERS), _MOST_SPEAKERS, len(eligible) // 3)
        if edition > 1 and len(preferred) >= FEWEST_SPEAKERS:
            count = min(count, len(preferred))
        count = count if count >= 2 else 0
    if count == 0:
        return corpus, None
    most = min(len(eligible), len(corpus.label_names) - 2)
    if not 2 <= count <= most:
        found = f"it has {len(corpus.label_names):,}, {len(eligible):,} of them with several clips"
        problem = f"{found}, and training and validation each need 2"
        remedy = f"Choose 0, or 2 to {most:,}." if most >= 2 else "Choose 0, or add speakers."
        raise _too_few(corpus, f"hold out {count:,} speakers of", problem, remedy)
    chosen = np.concatenate([preferred, shuffled[~has_sessions], reserved])[:count]
    held = np.isin(corpus.labels, chosen)
    return corpus.select(~held), corpus.select(held)


def hold_out_clips(
    corpus: Corpus, count: int | None = None, seed: int = 0
) -> tuple[Corpus, Corpus | None]:
    """Splits off clips evenly over the speakers, who all stay in training; returns (train, valid).

    The two sides number their speakers separately: match them by `label_names`.

    Args:
        count: 0 holds out none. None takes 5% of the clips, from 1 to 1,000; when no speaker has
            several, valid is None.
    """
    spare = np.maximum(np.bincount(corpus.labels, minlength=len(corpus.label_names)) - 1, 0)
    most = int(spare.sum())
    if count is None:
        count = min(max(round(_AUTOMATIC_SHARE * len(corpus)), 1), _MOST_CLIPS, most)
    if count == 0:
        return corpus, None
    if not 0 < count <= most:
        problem = f"each speaker keeps one for training, which leaves {most:,} to spare"
        raise _too_few(corpus, f"hold out {count:,} clips of", problem, f"Choose 0 to {most:,}.")

    random = np.random.default_rng([seed, _CLIP_STREAM])
    held = np.zeros(len(corpus), dtype=bool)
    for rows, share in zip(corpus.rows_by_label(), _share_out(count, spare, random), strict=True):
        if share:
            held[random.choice(rows, share, replace=False)] = True
    return corpus.select(~held), corpus.select(held)


def make_trials(corpus: Corpus, max_trials: int = 20000, seed: int = 0) -> Trials:
    """Distinct pairs of utterances: up to half of them targets, spread evenly over the speakers.

    A speaker with several sessions is only ever compared across two of them.
    """
    if corpus.tags is not None:
        raise _multi_label(corpus, "make trials from")
    random = np.random.default_rng([seed, _TRIAL_STREAM])
    same_speaker, all_sessions = [], sessions_of(corpus)
    for rows in corpus.rows_by_label():
        sessions = all_sessions[rows]
        same_speaker.append(_PairsAcross(rows, sessions if np.ptp(sessions) > 0 else rows))
    possible = np.array([pairs.total for pairs in same_speaker])
    if len(corpus.label_names) < 2 or not possible.any():
        found = f"{len(corpus):,} utterances of {len(corpus.label_names):,} speakers"
        problem = f"that takes 2 speakers and a speaker with 2 utterances, and it has {found}"
        raise _too_few(corpus, "make trials from", problem, "Add recordings, or give a trial list.")
    if max_trials < 2:
        cause = f"A list of {max_trials} trials cannot hold both kinds."
        raise UserError(cause, "Choose 2 or more.", code="invalid_argument")

    shares = _share_out(min(max_trials // 2, int(possible.sum())), possible, random)
    targets = [pairs.draw(n, random) for pairs, n in zip(same_speaker, shares, strict=True) if n]
    other_speaker = _PairsAcross(np.arange(len(corpus)), corpus.labels)
    impostors = other_speaker.draw(min(max_trials - shares.sum(), other_speaker.total), random)

    pairs = np.unique(np.sort(np.concatenate([*targets, impostors]), axis=1), axis=0)
    used, positions = np.unique(pairs.ravel(), return_inverse=True)
    enrol, test = positions.reshape(-1, 2).T.astype(np.int32, order="C")
    is_target = corpus.labels[pairs[:, 0]] == corpus.labels[pairs[:, 1]]
    return Trials(corpus.ids[used], enrol, test, is_target)


def sessions_of(corpus: Corpus) -> NDArray[np.int32]:
    """Each row's session. If the corpus names none, a speaker's folders count as sessions."""
    if (corpus.sessions != NO_SESSION).any():
        return corpus.sessions
    folders = numbered(np.array([name.rpartition("/")[0] for name in corpus.ids], object))
    sessions = corpus.sessions.copy()
    for rows in corpus.rows_by_label():
        if len(rows) and np.ptp(folders[rows]):
            sessions[rows] = folders[rows]
    return sessions


def _too_few(corpus: Corpus, action: str, problem: str, remedy: str) -> UserError:
    cause = f"Cannot {action} {corpus.name}: {problem}."
    return UserError(cause, remedy, path=corpus.name, code="not_enough_data")


def _multi_label(corpus: Corpus, action: str) -> UserError:
    cause = f"Cannot {action} {corpus.name}: its utterances have several labels each."
    return UserError(cause, "Give data with one speaker an utterance.", path=corpus.name)


class _PairsAcross:
    """Numbers the pairs of rows that lie in different groups, without listing them."""

    def __init__(self, rows: NDArray[np.integer], groups: NDArray[np.integer]) -> None:
        # Groups go by first appearance, so that the draw does not depend on how they are numbered.
        _, first_seen, group_of = np.unique(groups, return_index=True, return_inverse=True)
        keys = first_seen[group_of]
        order = np.argsort(keys, kind="stable")
        self._rows = rows[order]
        # Each row is paired with every row of the groups after its own.
        self._first_partner = np.searchsorted(keys[order], keys[order], side="right")
        self._pairs_before = np.concatenate([[0], np.cumsum(len(rows) - self._first_partner)])
        self.total = int(self._pairs_before[-1])

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.integer]:
        """`[count, 2]` rows, no pair twice."""
        numbers = random.choice(self.total, count, replace=False)
        first = np.searchsorted(self._pairs_before, numbers, side="right") - 1
        second = self._first_partner[first] + numbers - self._pairs_before[first]
        return np.stack([self._rows[first], self._rows[second]], axis=1)


def _share_out(
    total: int, limits: NDArray[np.integer], random: np.random.Generator
) -> NDArray[np.int64]:
    """Divides `total`, which is at most `limits.sum()`, as evenly as the limits allow."""
    shares = np.zeros(len(limits), dtype=np.int64)
    while left := total - int(shares.sum()):
        unfilled = np.flatnonzero(shares < limits)
        if left < len(unfilled):
            shares[random.choice(unfilled, left, replace=False)] += 1
        else:
            shares = np.minimum(shares + left // len(unfilled), limits)
    return shares
