"""Writing a model for deployment, checking it, and the networks that TensorFlow runs."""
