"""The public functions that score trials, fit back ends and measure models."""
