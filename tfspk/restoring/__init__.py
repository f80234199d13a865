"""Weights and networks from a checkpoint or a SavedModel."""
