"""Merging embeddings into speakers, for diarization, clustering and the audit."""
