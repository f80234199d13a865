"""The output folder: whose it is, what it was made from, and how it becomes finished.

Everything is built in a work folder inside it. While that folder exists, readers refuse the whole.
"""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import read_versioned, write_versioned
from tfspk.corpus.prepared import FORMAT_VERSION, UNFINISHED

log = logging.getLogger(__name__)

INPUTS = "tfspk-inputs.json"


def require_free(path: Path) -> None:
    """Refuses a folder with anything in it, unless `tfspk-prepare` made it."""
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file. The last argument names a new folder to write.")
    if (path / UNFINISHED).is_dir() or (path / INPUTS).is_file():
        return
    # A file manager's or a fresh volume's own entries do not make a folder someone's.
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    if found := sorted(names - {"lost+found"}):
        raise UserError(
            f"{path} holds {some_of(found)}, and tfspk-prepare did not make it. "
            "The last argument names the folder to write: give a new or empty one."
        )


class Destination:
    """`parts` holds what is thrown away at the end, and `result` what is then moved to `path`."""

    def __init__(self, path: Path) -> None:
        require_free(path)
        self.path = path
        self._work = path / UNFINISHED
        self.parts, self.result = self._work / "parts", self._work / "result"

    def begin(self, inputs: Mapping[str, Any]) -> bool:
        """Gets ready to work, keeping earlier work on the same inputs. False if none is left."""
        inputs = json.loads(json.dumps(inputs))
        if (self.path / INPUTS).is_file():
            earlier = read_versioned(self.path / INPUTS, FORMAT_VERSION)
            self._move_into_place()
            if changed := [key for key in inputs if inputs[key] != earlier.get(key)]:
                raise UserError(
                    f"{self.path} was already prepared, with other {' and '.join(changed)} (see "
                    f"{self.path / INPUTS}). Give a new folder, or delete this one first."
                )
            return False

        record = self.parts / INPUTS
        if not record.is_file() or read_versioned(record, FORMAT_VERSION) != inputs:
            if record.is_file():
                log.info("The inputs have changed since %s was begun: starting over.", self.path)
                record.unlink()
            for folder in (self.parts, self.result):
                if folder.exists():
                    shutil.rmtree(folder)
            write_versioned(record, FORMAT_VERSION, inputs)
        self.result.mkdir(exist_ok=True)
        return True

    def finish(self) -> None:
        # This rename commits the result; if the rest is cut short, `begin` completes it.
        (self.parts / INPUTS).rename(self.path / INPUTS)
        self._move_into_place()

    def _move_into_place(self) -> None:
        for entry in sorted(self.result.glob("[!.]*")):
            entry.rename(self.path / entry.name)
        if self._work.exists():
            shutil.rmtree(self._work)
