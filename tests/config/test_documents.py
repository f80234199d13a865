"""JSON and YAML files, however they were saved, and the limits on them."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfspk import UserError
from tfspk.config.documents import MAX_BYTES, MAX_NESTING, parse_yaml, read_document

CONTENT = {"description": "Zoë", "optimizer": {"learning_rate": 0.001, "clip_norm": None}}
TEXTS = {
    "a.json": json.dumps(CONTENT, indent=2, ensure_ascii=False).replace("0.001", "1e-3"),
    "a.yaml": "description: Zoë\noptimizer:  # Adam\n  learning_rate: 1e-3\n  clip_norm: null\n",
}
SAVED = {
    "plain": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "tabs": lambda text: text.replace("  ", "\t").replace(": ", ":\t").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \t\n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", TEXTS)
def test_a_file_reads_the_same_however_it_was_saved(read, name, how):
    assert read(name, SAVED[how](TEXTS[name])) == CONTENT


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-1E+3", -1000.0),
        (".5", 0.5),
        ("010", 10),
        ("30_000", 30000),
        ("1:30", "1:30"),
        ("2024-01-31", "2024-01-31"),
        ("'1e-3'", "1e-3"),
        ("False", False),
        ("~", None),
    ],
)
def test_yaml_scalars(text, value):
    assert repr(parse_yaml(text)) == repr(value)


def test_no_break_spaces_separate_yaml_but_stay_inside_text():
    assert parse_yaml("a:\n\xa0\xa0b:\xa0[1,\xa02]\nc: d\xa0e") == {
        "a": {"b": [1, 2]},
        "c": "d\xa0e",
    }


def test_aliases_and_merges_work_within_the_limits():
    content = parse_yaml("a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: *b}\nd: *a")
    assert content["b"] == content["c"] == {"x": 1, "y": 3}
    assert content["d"] == {"x": 1, "y": 2}


def test_yaml_documents_are_joined(read):
    assert read("a.yaml", "---\na: 1\n---\n# None here.\n---\nb: 2\n...\n---\n") == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{\n"seed": 1\n"train": {}}', "line 3: not valid JSON"),
        ("a.yaml", "seed: 1\ntrain: a: b", "line 2: not valid YAML"),
        ("a.json", '{"seed": 1, "seed": 2}', "'seed' is given twice"),
        ("a.yaml", "train: {xla: true}\ntrain: {}", "'train' is given twice"),
        ("a.json", "[1]", "must hold keys and their values"),
        ("a.yaml", "a: 1\n---\na: 2", "'a' is given twice"),
        ("a.yaml", "a: 1\n---\n- 2", "must hold keys and their values"),
        ("a.yaml", "a: 1\n---\nb: c: d", "line 3: not valid YAML"),
        ("a.yaml", "---\n# Nothing.", "must hold keys and their values"),
        ("a.yaml", "\n", "is empty"),
        ("a.json", '{"seed": 1,\n}', "remove the comma"),
        ("a.json", "// mine\n{}", "no comments.*The line is '// mine'"),
        ("a.yaml", "a:\n  b: [1]\n\tc: 2", "line 3.*Indent with spaces only"),
        ("a.yaml", "a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a.yaml", "a: !!pairs [b: 1]", "not valid YAML"),
        ("a.yaml", "a: !!int [1]", "not valid YAML"),
        ("a.yaml", "a: *nowhere", "undefined alias"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(read, name, text, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(name, text)


@pytest.mark.parametrize("name", TEXTS)
def test_the_size_limit(read, name):
    assert read(name, "{}".ljust(MAX_BYTES)) == {}
    with pytest.raises(UserError, match="limit of 65,536 bytes"):
        read(name, "{}".ljust(MAX_BYTES + 1))


@pytest.mark.parametrize("name", TEXTS)
def test_the_nesting_limit(read, name):
    assert read(name, '{"a": ' * MAX_NESTING + "1" + "}" * MAX_NESTING)
    for text in ('{"a": ' * (MAX_NESTING + 1) + "1" + "}" * (MAX_NESTING + 1), "[" * 60_000):
        with pytest.raises(UserError, match="limit of 16 levels"):
            read(name, text)


@pytest.mark.parametrize(
    ("document", "count", "limit"),
    [
        ("{}: " + "x" * 1000, 66, "65,536 bytes"),
        ("{}: [" + "1," * 100 + "]", 100, "10,000 values"),
        ("{}: " + "[" * MAX_NESTING + "]" * MAX_NESTING, 1, "16 levels"),
    ],
    ids=["size", "values", "nesting"],
)
def test_the_limits_hold_for_all_documents_together(read, document, count, limit):
    documents = ["first: 1", *(document.format(number) for number in range(count))]
    assert len(read("a.yaml", "\n---\n".join(documents[: count // 2 + 1]))) == count // 2 + 1
    with pytest.raises(UserError, match=f"limit of {limit}"):
        read("a.yaml", "\n---\n".join(documents))


def chain(template, links, copies):
    lines = (
        f"a{i}: &a{i} " + template % ", ".join([f"*a{i - 1}"] * copies) for i in range(1, links)
    )
    return "\n".join(["a0: &a0 {x: 1}", *lines])


BOMBS = {
    "lists": chain("[%s]", 12, 9),
    "merges": chain("{<<: [%s]}", 40, 9),
    "one wide merge": chain("{<<: [%s]}", 3, 2000),
    "a long chain of merges": chain("{<<: %s}", 2000, 1),
    "depth by aliases": chain("[%s]", 30, 1),
    "a list in itself": "a: &a [*a]",
    "a merge of itself": "a: &a {<<: *a}",
}


@pytest.mark.parametrize("kind", BOMBS)
def test_aliases_cannot_get_round_the_limits(read, kind):
    with pytest.raises(UserError, match=r"limit of (10,000 values|16 levels)"):
        read("a.yaml", BOMBS[kind])


PIECES = [
    *"[]{}:,?-|>#'\"\\\t\n 1a=",
    ": ",
    "&a ",
    "*a ",
    "<<: ",
    "\n---\n",
    "%YAML ",
    "\\U",
    "1e9",
]
PIECES += [f"!!{tag} " for tag in ("int", "float", "bool", "map", "seq", "set", "timestamp")]


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(TEXTS)),
    st.binary() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join),
)
def test_any_file_gives_a_table_or_a_message(read, name, content):
    with suppress(UserError):
        assert isinstance(read(name, content), dict)
