"""The network that gets exported: front end, encoder, pooling and embedding layers."""
