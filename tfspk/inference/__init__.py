"""Using a trained model: loading a run or an export, embedding, evaluating, exporting."""
