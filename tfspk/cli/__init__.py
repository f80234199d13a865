"""One thin module a command: flags in, one library call, result out."""

COMMANDS = {
    "prepare": "check, split and pack a corpus, or download one",
    "train": "train a model, or resume a run",
    "find-lr": "sweep the learning rate and suggest one",
    "plot": "draw a run's curves",
    "inspect": "show a network's layers, and how it fits labelled data",
    "export": "write a run as a model to deploy",
    "extract": "write one embedding for each utterance",
    "evaluate": "measure a model on a corpus",
    "score": "score a trial list from embeddings",
    "backend": "train a mean, LDA, PLDA or calibration",
}
