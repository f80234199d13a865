"""Checks, splits and packs a corpus, downloads public corpora, and makes the demo corpus."""
