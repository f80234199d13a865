"""Conversations of the demo's voices, with their true turns."""

import numpy as np

import tfspk
from tests.spectral import RATE
from tfspk import Turn

PLAIN = {"segmentation": False}


def conversation(people, order, gap=0.8):
    """The samples and the true turns."""
    samples, turns, lines = np.zeros(RATE * 4 * len(order) + RATE), [], list(map(iter, people))
    start = RATE // 2
    for who in order:
        clip = next(lines[who])
        samples[start : start + len(clip)] += clip * 0.05 / clip.std()
        turns.append(Turn(start / RATE, (start + len(clip)) / RATE, str(who)))
        start += len(clip) + round(gap * RATE)
    return samples, turns


def errors(found, turns):
    return tfspk.score_turns({"a": found.turns}, {"a": turns}, collar=0.2).total.rates()


def side_of(samples, turns, who):
    """Only what this person says."""
    side = np.zeros(len(samples), np.float32)
    for start, end, speaker in turns:
        if speaker == str(who):
            span = slice(round(start * RATE), round(end * RATE))
            side[span] = samples[span]
    return side
