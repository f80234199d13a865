"""Where the examples of what each release stored lie."""

from pathlib import Path

STORED = Path(__file__).parent / "stored" / "1"
