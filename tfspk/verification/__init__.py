"""From a clip to a decision: checks, a voiceprint, a calibrated verdict, and the gallery."""
