"""Clustering of speaker embeddings, which diarization and curation share."""
