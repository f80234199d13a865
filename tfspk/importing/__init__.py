"""Published PyTorch models as tfspk models: by name (`named`), or from a file (`importer`)."""
