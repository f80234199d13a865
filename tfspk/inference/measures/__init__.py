"""How each closed-set task is measured on labelled data. Verification is in `tfspk.scoring`."""
