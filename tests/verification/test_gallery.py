"""The gallery as a program uses it."""

import shutil
import sqlite3

import numpy as np
import pytest

import tfspk
from tests.tiny import cosine
from tfspk import UserError
from tfspk.verification.gallery_file import ClipSource, EmbeddingOrigin, EnrolledClip, GalleryFile


@pytest.fixture
def gallery(released, pair, tmp_path):
    gallery = released.gallery(tmp_path / "people.db")
    assert gallery.enroll("Ada", [pair[0], pair[0][500:]], force=True) == 2
    assert gallery.enroll("Bo", pair[1], force=True) == 1
    return gallery


def test_a_log_in_is_judged_against_the_named_speaker_alone(gallery, released, pair):
    found, expected = gallery.verify("Bo", pair[0]), released.verify(pair[1], pair[0])
    assert found.log_likelihood_ratio == pytest.approx(expected.log_likelihood_ratio, abs=1e-4)
    assert (found.threshold, found.accepted) == (expected.threshold, expected.accepted)
    with pytest.raises(UserError, match="'Cy' is not enrolled") as refusal:
        gallery.verify("Cy", pair[0])
    assert "Ada" not in str(refusal.value)


def test_the_rule_of_enrolment_can_be_chosen(gallery, released, pair):
    mean = np.array(released.calibration.mean or 0)
    *known, test = released.embed([pair[0], pair[0][500:], pair[1]]) - mean
    by_scores = np.mean([cosine(each, test) for each in known])
    assert gallery.verify("Ada", pair[1]).score == pytest.approx(by_scores, abs=1e-5)
    other = released.gallery(gallery.path, enrol_by="embeddings")
    assert other.verify("Ada", pair[1]).score == pytest.approx(cosine(sum(known), test), abs=1e-5)


def test_embeddings_that_the_caller_vouches_for_enrol_and_log_in(pair, in_stored):
    model = tfspk.load("sherpa.onnx")
    gallery, vectors = model.gallery("new.db"), model.embed(pair)
    vouched = [tfspk.Voiceprint(vector) for vector in vectors]
    assert gallery.enroll("Ada", vouched) == 2
    assert gallery.enroll("Ada", vouched[0], pair[1], force=True) == 0
    expected = (1 + cosine(*vectors)) / 2
    assert gallery.identify(vouched[0]).candidates["Ada"].score == pytest.approx(expected)


def test_the_file_is_read_again_only_when_it_changes(gallery, released, pair, monkeypatch):
    readings, read = [], GalleryFile.enrolled_clips
    monkeypatch.setattr(
        GalleryFile,
        "enrolled_clips",
        lambda *given, **named: readings.append(1) or read(*given, **named),
    )
    backup = shutil.copy(gallery.path, gallery.path.with_name("backup"))

    def names():
        return set(released.gallery(gallery.path).identify(pair[0]).candidates)

    # Once for everybody, and once for the impostors among them.
    assert (names(), names(), len(readings)) == ({"Ada", "Bo"}, {"Ada", "Bo"}, 2)
    GalleryFile(gallery.path).remove("Ada")
    assert (names(), names(), len(readings)) == ({"Bo"}, {"Bo"}, 4)
    backup.replace(gallery.path)
    assert names() == {"Ada", "Bo"}


def test_a_gallery_embeds_clips_the_way_that_its_own_were(gallery, released, pair):
    paused = np.concatenate([pair[0], np.random.default_rng(0).normal(0, 3e-4, 4000)])
    cutting = tfspk.load(released.stored.path, vad=True)
    assert cutting.voiceprint(paused).seconds < 1.6
    assert cutting.gallery(gallery.path).verify("Bo", paused) == gallery.verify("Bo", paused)
    cutting.gallery(gallery.path).enroll("Cy", paused, force=True)
    assert gallery.speakers()["Cy"].seconds == 2


def test_repeats_are_found_among_many_clips(tmp_path):
    random = np.random.default_rng(0)
    vectors = 1 + random.normal(0, 0.3, (500, 32))
    again = vectors * (1 + random.normal(0, 5e-4, vectors.shape))
    clips = [
        EnrolledClip("Ada", ClipSource(), tfspk.Voiceprint(x, 1)) for x in [*vectors, *again[:250]]
    ]
    file = GalleryFile(tmp_path / "people.db")
    assert file.add(EmbeddingOrigin("model"), clips) == 500
    clips = [EnrolledClip("Ada", ClipSource(), tfspk.Voiceprint(x, 1)) for x in again[250:]]
    assert file.add(EmbeddingOrigin("model"), clips) == 0


def test_a_full_disk_is_named_and_nothing_is_lost(gallery, monkeypatch):
    before, connect = gallery.path.read_bytes(), sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", cramped)
    vectors = np.random.default_rng(0).normal(size=(900, 4))
    with pytest.raises(UserError, match=r"people\.db.*No space is left"):
        gallery.enroll("Cy", *(tfspk.Voiceprint(each, 1) for each in vectors))
    assert gallery.path.read_bytes() == before
