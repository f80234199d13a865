"""Whatever a command prints, a terminal shows it and does not obey it."""

import logging

import pytest

from tests.commands import run
from tfspk.base.errors import UserError
from tfspk.base.terminal import on_one_line, printable
from tfspk.cli.command import command

NAME, SHOWN = "Zoë\x1b[2J\r\x9b\u202e\udcff", r"Zoë\x1b[2J\r\x9b\u202e\udcff"


def test_ordinary_text_in_any_script_is_unchanged():
    text = "a\tb\n\u202bمی\u200cروم\u202c 駅\u3000前\xa0?"
    assert printable(text) == text
    assert on_one_line("a\tb\n\u200b") == r"a\tb\n\u200b"


def test_output_log_lines_and_errors_spell_out_control_characters(capsys, caplog):
    def fail(flags):
        print(NAME)
        logging.getLogger("tfspk.test").warning("%s", NAME)
        raise UserError(NAME)

    main = command("test", None, lambda parser: None, fail)
    assert main([]) == 2
    printed = capsys.readouterr()
    assert printed.out == f"{SHOWN}\n" and f"tfspk-test: {SHOWN}\n" in printed.err
    assert caplog.messages == [SHOWN]
    with pytest.raises(SystemExit):
        main([NAME])
    assert SHOWN in capsys.readouterr().err


def test_scores_on_standard_output_spell_out_an_escape_in_a_name(tmp_path, capsys):
    (tmp_path / "e.ark").write_text("a\x1b[2J [ 1 0 ]\nb [ 1 1 ]\n")
    (tmp_path / "trials").write_text("a\x1b[2J b\n")
    printed = run(capsys, "score", tmp_path / "e.ark", tmp_path / "trials")
    assert printed.out.startswith(r"a\x1b[2J b 0.707")


def test_a_command_prints_the_cause_and_then_the_remedy_with_its_own_flags(capsys):
    def fail(flags):
        raise UserError("`far` is 2.", "Give `far=0.01`.")

    assert command("test", None, lambda parser: parser.add_argument("--far"), fail)([]) == 2
    assert capsys.readouterr().err.endswith("tfspk-test: --far is 2. Give --far 0.01.\n")
