"""From embeddings and trial lists to scores and error rates."""
