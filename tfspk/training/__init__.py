"""Training: `train` is the entry, `trainer` loops over epochs, and `step` takes one step."""
