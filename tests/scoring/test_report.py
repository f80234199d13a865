import re
from dataclasses import replace

import numpy as np
import pytest

from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.evaluation import ScoringOptions, evaluate
from tfspk.scoring.ids import id_array
from tfspk.scoring.metrics import equal_error_rate
from tfspk.scoring.report import by_duration, measure_subset, write_report
from tfspk.scoring.trials import Trials

MARKUP = '<script>"$x^$"'


def test_the_page_holds_the_figures_and_keeps_text_as_text(embedded_voices, tmp_path):
    embeddings, trials = embedded_voices()
    ids = id_array(name + MARKUP for name in trials.ids)
    groups = {f"s{speaker}": MARKUP if speaker < 6 else "hall" for speaker in range(12)}
    facts = ClipFacts(seconds=dict.fromkeys(ids, 3.0), groups=groups, group_title=MARKUP)
    options = ScoringOptions(facts=facts, resamples=50)
    evaluation = evaluate(replace(embeddings, ids=ids), replace(trials, ids=ids), options)
    write_report(tmp_path / "report.html", evaluation, MARKUP)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]

    scores, in_hall = evaluation.system.scores, trials.enrol >= 36
    assert f"{equal_error_rate(scores[in_hall], trials.is_target[in_hall]):.2%}<small> (" in page
    worst = np.where(trials.is_target, scores, np.inf).argmin()
    first_cell = re.search(r'<td class="text">(.*?)&lt;script', page.split("Lowest-scoring")[1])
    assert first_cell[1] == trials.ids[trials.enrol[worst]]


def test_parts_by_the_shorter_side():
    trials = Trials(id_array("abcd"), np.array([0, 0, 2, 2]), np.array([2, 3, 3, 1]))
    names, parts = by_duration(trials, np.array([1, 9, 9, 9.0]))
    scores, labels = np.array([0.1, 0.2, 0.9, 0.8]), np.array([True, False, True, True])
    short, long = (
        measure_subset(names[at], parts == at, scores, labels, scores >= 0.85)
        for at in np.unique(parts)
    )
    assert short.name.startswith("1.0 to ")
    assert (short.eer, short.miss, short.false_accept) == (1, 1, 0)
    assert (long.targets, long.eer, long.miss, long.false_accept) == (2, None, 0.5, None)
    sides = np.array([[7, 7, 2, 2], [7, 3, 2, 2]])
    short = measure_subset("", parts == 0, scores, labels, scores >= 0.85, sides)
    assert short.interval == " (34.2% to 100.0%, 2 speakers)"


@pytest.mark.parametrize("form", ["{}", "wav/{}"])
def test_speakers_are_found_from_target_trials_where_ids_do_not_tell(embedded_voices, form):
    embeddings, trials = embedded_voices()
    ids = id_array(map(form.format, range(72)))
    options = ScoringOptions(resamples=0)
    assert (
        evaluate(replace(embeddings, ids=ids), replace(trials, ids=ids), options).speaker_count
        == 12
    )
