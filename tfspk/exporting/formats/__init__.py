"""The export formats. Each module writes one, and runs what it wrote."""
