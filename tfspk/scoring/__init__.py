"""From embeddings to scores, error rates and decisions. Nothing here imports TensorFlow."""
