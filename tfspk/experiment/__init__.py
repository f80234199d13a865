"""What a run stores: its folder, the description of its model, checkpoints and history."""
