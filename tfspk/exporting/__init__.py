"""Writes a model for deployment, and checks that it gives the same outputs as its source."""
