"""Whatever another project's file holds, it gives parameters or a message about that file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk import UserError
from tfspk.config import load_params, to_dict
from tfspk.config.originals import c2ae, senot, spknet, tf_kaldi, voice_vector

SCALARS = st.one_of(
    st.sampled_from([None, True, False, "None", "adam", "ln", "BLSTM", "1:2", "", 2**31 - 1, 1e30]),
    st.integers(-1, 600),
    st.floats(0, 1),
    st.floats(),
    st.text("0:1, x", max_size=6),
)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(SCALARS, SCALARS, max_size=2)


def changes_to(project):
    return st.dictionaries(st.sampled_from(sorted(project.KEYS)), VALUES, min_size=1, max_size=3)


def loads_or_is_refused(content, case=None):
    try:
        params = load_params(content, case=case)
    except UserError as error:
        assert "parameters" in str(error)
    else:
        assert load_params(to_dict(params)) == params


@pytest.mark.parametrize(
    ("project", "signature"),
    [
        (spknet, {"rnn_size": 8}),
        (c2ae, {"mels": 8}),
        (senot, {"sn": 2}),
        (tf_kaldi, {"network_type": "tdnn"}),
    ],
    ids=["spknet", "C2AE", "SeNoT", "tf-kaldi-speaker"],
)
@given(data=st.data())
def test_a_flat_file(project, signature, data):
    loads_or_is_refused(signature | data.draw(changes_to(project)))


@given(changes_to(voice_vector), st.dictionaries(SCALARS, VALUES, max_size=2))
def test_voice_vectors_files(changes, other_cases):
    groups = {"signal": {}}
    for key, value in changes.items():
        group, _, name = key.rpartition(".")
        (groups.setdefault(group, {}) if group else groups)[name] = value
    loads_or_is_refused(groups)
    for case in ["mine", *map(str, other_cases)]:
        loads_or_is_refused(other_cases | {"mine": groups}, case)
