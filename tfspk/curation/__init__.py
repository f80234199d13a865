"""Finding the speakers of a pile of clips, and the faults of a labelled corpus."""
