"""Published PyTorch models as tfspk models. Only `storing` imports TensorFlow."""
