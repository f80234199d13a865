"""Writing Kaldi archives. This is the only module that imports kaldiio; see docs/data.md."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing, write_text

# Kaldi's default: CM, or CM2 for a matrix of 8 rows or fewer.
_AUTOMATIC_COMPRESSION = 1


def write_ark(
    ark: Path,
    scp: Path | None,
    entries: Iterable[tuple[str, NDArray]],
    compress: bool = False,
    *,
    listed_as: Path | None = None,
) -> None:
    """Writes matrices `[rows, columns]` or vectors `[values]` in binary, all or nothing.

    Args:
        entries: Keys with their values. float64 is kept; other types are written as float32.
        compress: Whether to store matrices at about a byte a value. Vectors never are.
        listed_as: The archive's path as `scp` gives it, for an archive that will be moved.
            The default is its absolute path, which Kaldi finds from any directory.
    """
    import kaldiio

    listed, offsets = listed_as or ark.absolute(), {}
    with replacing(ark) as scratch, scratch.open("wb") as file:
        for key, entry in entries:
            if key.split() != [key]:
                raise UserError(
                    f"Cannot write '{key}' to {ark}: a Kaldi key must be one word, without white "
                    "space. Rename the file or utterance, or choose a format other than Kaldi's."
                )
            if key in offsets:
                raise UserError(f"Cannot write '{key}' to {ark} twice. Rename one of them.")
            values = np.asarray(entry)
            values = values if values.dtype == np.float64 else values.astype(np.float32)
            if values.ndim not in (1, 2):
                raise ValueError(f"'{key}' has shape {values.shape}, not a matrix's or a vector's")
            file.write(f"{key} ".encode())
            offsets[key] = file.tell()
            compressed = compress and values.ndim == 2 and values.size
            method = _AUTOMATIC_COMPRESSION if compressed else None
            # kaldiio runs a path that starts or ends with '|', so it only ever gets an open file.
            kaldiio.save_mat(file, values, compression_method=method)
    if scp is not None:
        write_text(scp, "".join(f"{key} {listed}:{offset}\n" for key, offset in offsets.items()))
