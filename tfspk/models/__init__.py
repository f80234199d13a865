"""The network that gets exported: front end, encoder, pooling and embedding layers."""

from tfspk.models import encoders, poolings  # noqa: F401 (to register them)
