"""What the pictures share."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from tfspk.base.errors import UserError
from tfspk.base.files import replacing


def check_picture_path(path: Path) -> None:
    if path.suffix.lower().lstrip(".") not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"{path} names no picture format. End it in .png, .svg or .pdf.")


def save(figure: Figure, path: Path) -> None:
    check_picture_path(path)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)


def literal(name: str) -> str:
    """Matplotlib would read text between dollar signs as a formula, and hide a leading `_`."""
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")
