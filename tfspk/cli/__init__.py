"""One thin module a command: flags in, one library call, result out."""

COMMANDS = {
    "prepare": "check, split and pack a corpus, or download one",
    "train": "train a model, or resume a run",
    "data-service": "make training batches on other machines",
    "find-lr": "sweep the learning rate and suggest one",
    "plot": "draw a run's curves",
    "inspect": "show a network's layers, and how it fits labelled data",
    "import": "turn a published PyTorch model into a tfspk model",
    "export": "write a run as a model to deploy",
    "extract": "write one embedding for each utterance",
    "evaluate": "measure a model on a corpus",
    "calibrate": "fit a model's likelihood ratios and threshold",
    "verify": "decide whether two recordings are one speaker",
    "enroll": "add speakers to a gallery, or list or remove them",
    "identify": "name the enrolled speaker of each recording",
    "predict": "print a classifier's labels, or an anomaly score",
    "score": "score a trial list from embeddings",
    "backend": "train a mean, LDA, PLDA or calibration",
}
