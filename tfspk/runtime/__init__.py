"""Using a model: clips, speech, embeddings, verdicts and the gallery. It needs no TensorFlow."""
