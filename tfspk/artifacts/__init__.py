"""What is stored with a model, and its versions: the card, the fingerprint, the calibration."""
