"""Training: `job` checks what was asked, `trainer` loops over epochs, and `step` takes one step."""
