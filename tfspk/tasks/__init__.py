"""A model with its objective: what it learns from a batch, and what it gives once trained."""
