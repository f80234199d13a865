"""Compares a clip with the people of a gallery, who also serve as each other's impostors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.speakers import EnrolBy, SpeakerRows, pooled
from tfspk.verification.calibration.calibration import (
    Calibration,
    Measures,
    centred_units,
    compensated_units,
)
from tfspk.verification.calibration.cohort import Cohort
from tfspk.verification.gallery_file import EnrolledClips
from tfspk.verification.verdict import Rule, Verdict
from tfspk.verification.voiceprint import Voiceprint

MOST_IMPOSTORS = 64  # People. More would hardly sharpen a threshold, and each costs time.

_FEWEST_OTHERS, _CLIPS_OF_AN_IMPOSTOR, _USUAL_SECONDS = 2, 3, 4.0
# A ratio costs far more than a cosine, so only so many of the closest people get one.
_SHORTLIST, _MOST_REMEMBERED = 32, 1024
_PRIOR_PAIRS = 15  # The calibration's own spread counts as much as this many pairs of people.
_PRIOR_PEOPLE = 4  # With this many others, the gallery's evidence is half trusted.
_WEIGHT_OF_A_CLIPS_OWN_MEAN = 0.5
_MARGINS_DIFFER_BY = 1.3  # The factor by which the margins of clips from one place may differ.
# These two are in units of the distance from the impostors' mean to the calibration's threshold.
_ALIAS_FROM = 1.3  # Two names that score this far above the usual are one person.
_MOST_BELOW_CALIBRATION = 0.12
# A gallery says little of somebody who was recorded in another way than the rest. Over these gaps,
# in standard deviations, it stops lowering their threshold, and then stops waiving their margin.
_GAPS_FOR_LOWERING, _GAPS_FOR_WAIVING = (0, 1), (1, 2)


@dataclass(frozen=True)
class Identification:
    """Who in a gallery speaks in a clip. It is true only if somebody was recognised.

    Attributes:
        speaker: The best candidate if accepted, and otherwise None.
        candidates: The closest speakers, best first.
        reason, code, remedy: Those of the best candidate, if they could not be judged.
    """

    speaker: str | None
    candidates: dict[str, Verdict]
    reason: str | None = None
    code: str | None = None
    remedy: str | None = None

    def __bool__(self) -> bool:
        return bool(next(iter(self.candidates.values())))


@dataclass(frozen=True)
class FalseAccepts:
    """How often a gallery's people get in as each other, each judged as a stranger would be.

    Attributes:
        rate: `accepted` of the `trials`. None if there are too few people for a trial.
        people: How many were tried. In a large gallery they are those enrolled last.
        same_person: Pairs of names that sound like one person. They are left out of the trials.
    """

    rate: float | None
    accepted: int
    trials: int
    people: int
    same_person: list[tuple[str, str]]


class _Person(NamedTuple):
    name: str
    clips: Measures


class GalleryImpostors:
    """Some enrolled people as impostors from the very place that is served. They move a threshold.

    It starts from their mean ratio with each other. It then moves part of the way to the test
    clip's mean ratio with them, and to the claimed person's, since some voices resemble everybody.
    Its distance above that follows the spread of their ratios.
    """

    def __init__(self, sample: EnrolledClips, calibration: Calibration) -> None:
        assert calibration.impostors is not None
        own = [np.flatnonzero(sample.owners == person) for person in range(len(sample.names))]
        rows = np.concatenate([rows[-_CLIPS_OF_AN_IMPOSTOR:] for rows in own])
        self._calibration, self._names = calibration, sample.names
        self._owners = sample.owners[rows]
        # An old gallery may hold a bare embedding, whose unknown length must fail nobody else.
        seconds = np.where(sample.seconds > 0, sample.seconds, _USUAL_SECONDS)
        self._clips = calibration.measure(sample.vectors[rows], seconds[rows])
        self._prior_mean, self._prior_spread = calibration.impostors
        self._mean_to_threshold = calibration.threshold - self._prior_mean
        # `[people, clips]`: each clip as a test against each person.
        self._ratios = self._by_person(calibration.ratios(self._clips[:, None], self._clips))
        self._margins = self._by_person(calibration.margins(self._clips, self._clips))
        self._person_ratios = self._by_person(self._ratios.T)
        is_pair = ~np.eye(len(self._names), dtype=bool)
        # Among a few names, most pairs may be one person, and so cannot say what is usual.
        usual = np.quantile(self._person_ratios[is_pair], 0.35) if len(self._names) > 3 else -np.inf
        self._alias_from = max(self._prior_mean, usual) + _ALIAS_FROM * self._mean_to_threshold
        self._are_different = is_pair & (self._person_ratios < self._alias_from)

    def adjust(
        self, rule: Rule, claimed: _Person, test: Measures, margin: float
    ) -> tuple[Rule, float]:
        """The rule for this clip and person, and what is left of their margin for novelty."""
        enrolled = claimed.clips[-_CLIPS_OF_AN_IMPOSTOR:]
        ratios = self._calibration.ratios(enrolled[:, None], self._clips)
        with_claimed = self._by_person(ratios.mean(axis=0))
        with_test = self._by_person(self._calibration.ratios(test, self._clips))
        others = (np.array(self._names) != claimed.name) & (with_claimed < self._alias_from)
        return self._adjusted(rule, margin, enrolled, others, with_claimed, with_test)

    def false_accepts(self, rule: Rule) -> FalseAccepts:
        """Tries each person's newest clip as each other person, as if they were not enrolled."""
        accepted, trials = 0, 0
        for claimed, impostor in zip(*np.nonzero(self._are_different), strict=True):
            clip = np.flatnonzero(self._owners == impostor)[-1]
            enrolled = self._clips[self._owners == claimed]
            adjusted, margin = self._adjusted(
                rule,
                self._calibration.margins(enrolled, self._clips[clip]).mean(),
                enrolled,
                self._are_different[claimed] & self._are_different[impostor],
                self._person_ratios[claimed],
                self._ratios[:, clip],
            )
            accepted += bool(self._ratios[claimed, clip] - margin >= adjusted.threshold)
            trials += 1
        pairs = zip(*np.nonzero(np.triu(~self._are_different, 1)), strict=True)
        same = [(self._names[first], self._names[second]) for first, second in pairs]
        rate = accepted / trials if trials else None
        return FalseAccepts(rate, accepted, trials, len(self._names), same)

    def _adjusted(
        self,
        rule: Rule,
        margin: float,
        enrolled: Measures,
        others: NDArray[np.bool_],
        with_claimed: NDArray,
        with_test: NDArray,
    ) -> tuple[Rule, float]:
        """The last three are `[people]`: who counts, and the mean ratio of each side with them."""
        count = int(others.sum())
        are_impostors = (self._are_different & others & others[:, None])[:, self._owners]
        if count < _FEWEST_OTHERS or not are_impostors.any() or rule.threshold is None:
            return rule, margin
        # The claimed person's ratios with the others are impostor trials of the gallery too.
        among, pairs = self._ratios[are_impostors], count * (count + 1) / 2
        values = np.concatenate([among, with_claimed[others]])
        weights = np.repeat([(pairs - count) / len(among), 1], [len(among), count])
        mean = np.average(values, weights=weights)
        squares = weights @ np.square(values - mean) + _PRIOR_PAIRS * self._prior_spread**2
        spread = np.sqrt(squares / (pairs - 1 + _PRIOR_PAIRS))

        trust, test_mean = count / (count + _PRIOR_PEOPLE), with_test[others].mean()
        excess_of_both = test_mean + with_claimed[others].mean() - 2 * mean
        threshold = mean + _WEIGHT_OF_A_CLIPS_OWN_MEAN * trust * excess_of_both
        threshold += (rule.threshold - self._prior_mean) * spread / self._prior_spread

        # It falls little below the calibration's, unless the gallery and the test clip agree on it.
        drop = max(0, self._prior_mean - max(mean, test_mean))
        drop += _MOST_BELOW_CALIBRATION * self._mean_to_threshold
        # The gallery vouches for clips that are no more unlike the cohort than its own are.
        waived = _MARGINS_DIFFER_BY * np.quantile(self._margins[others], 0.75)
        if isinstance(cohort := self._calibration.cohort, Cohort):
            gap = cohort.gap(enrolled.described, self._clips.described[others[self._owners]])
            drop *= np.interp(gap, _GAPS_FOR_LOWERING, (1, 0))
            waived *= np.interp(gap, _GAPS_FOR_WAIVING, (1, 0))
        threshold = float(max(threshold, rule.threshold - trust * drop))
        return replace(rule, threshold=threshold, basis="gallery"), max(0.0, float(margin - waived))

    def _by_person(self, by_clip: NDArray) -> NDArray:
        """Averages the first axis over each person's clips."""
        counts = np.bincount(self._owners)
        return (np.add.reduceat(by_clip, np.cumsum(counts) - counts).T / counts).T


class SpeakerMatcher:
    """Enrolled speakers, prepared once to be compared with one clip after another."""

    def __init__(
        self, clips: EnrolledClips, calibration: Calibration | None, enrol_by: EnrolBy = "scores"
    ) -> None:
        self._names, self._calibration = clips.names, calibration
        self._rows = SpeakerRows.enrol(clips.vectors, clips.seconds, clips.owners, enrol_by)
        self._units = centred_units(self._rows.vectors, calibration)
        self._compensated = compensated_units(self._rows.vectors, calibration)
        self._measured: dict[int, Measures] = {}

    def identify(
        self, test: Voiceprint, top: int, rule: Rule, impostors: GalleryImpostors | None
    ) -> Identification:
        """The closest people, with verdicts. The rule has this matcher's calibration, or none."""
        if top < 1:
            raise UserError(f"`top` is {top}.", "Give 1 or more.", code="invalid_argument")
        calibration, owners, vector = rule.calibration, self._rows.owners, test.vector[np.newaxis]
        cosines = np.clip(self._units @ centred_units(test.vector, self._calibration), -1, 1)
        scores, candidates = pooled(cosines, owners), {}
        if calibration is None:
            for person in _highest(scores, top):
                candidates[self._names[person]] = rule.verdict(
                    float(scores[person]), None, 0, [test]
                )
        else:
            closeness = pooled(
                self._compensated @ compensated_units(vector, calibration)[0], owners
            )
            shortlist = _highest(closeness, max(top, _SHORTLIST))
            measured, rule = (
                calibration.measure(vector, np.array([test.seconds])),
                rule.for_gallery_of(len(scores)),
            )
            ratios = [calibration.ratios(self._measures(p), measured).mean() for p in shortlist]
            for place in _highest(np.array(ratios), top):
                person = shortlist[place]
                claimed = _Person(self._names[person], self._measures(person))
                own, margin = rule, float(calibration.margins(claimed.clips, measured).mean())
                if impostors is not None and rule.basis != "threshold":
                    own, margin = impostors.adjust(rule, claimed, measured, margin)
                score, ratio = float(scores[person]), float(ratios[place])
                candidates[claimed.name] = own.verdict(score, ratio, margin, [test])
        name, best = next(iter(candidates.items()))
        speaker = name if best.accepted else None
        return Identification(speaker, candidates, best.reason, best.code, best.remedy)

    def _measures(self, person: int) -> Measures:
        assert self._calibration is not None and self._rows.seconds is not None
        if (found := self._measured.get(person)) is None:
            rows = self._rows.owners == person
            found = self._calibration.measure(self._rows.vectors[rows], self._rows.seconds[rows])
            if len(self._measured) >= _MOST_REMEMBERED:
                self._measured = {}
            self._measured[person] = found
        return found


def _highest(values: NDArray, count: int) -> list[int]:
    """The places of the `count` highest values, highest first."""
    places = np.sort(np.argpartition(-values, min(count, len(values)) - 1)[:count])
    return places[np.argsort(-values[places], kind="stable")].tolist()
