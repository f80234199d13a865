"""The trainer: a plain Python loop around a compiled, distributed step."""
