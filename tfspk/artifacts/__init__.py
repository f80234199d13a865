"""A model on disk: its card, its fingerprint, where its weights are, and the cache of models."""
