# `make train ARGS="--data speech/"` and `make test ARGS="-k fbank"` pass flags on.
PYTHON ?= python3
VENV = .venv
ARGS =
EXTRAS = test,lint,onnx,tflite

# The projects whose models tfspk imports get an environment of their own.
PEERS = build/peers
PEER_PACKAGES = torch==2.13.0 torchaudio==2.11.1 speechbrain==1.1.2 pyannote.audio==4.2.0 \
    librosa==0.11.0 webrtcvad-wheels more-itertools tiktoken safetensors
STORES = build/stores
RUNTIME = build/runtime

BIN = $(VENV)/bin
# A file's tests stay together, since they share trained models.
PYTEST = $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 10))'
# What an installation depends on. By content, since git and copying both change files' times.
FINGERPRINT = { pwd -P; cat setup.cfg pyproject.toml; }

.PHONY: help train test test-slow test-peers test-stores test-runtime lint install install-dev venv
.NOTPARALLEL:

help:
	@echo "make train      train the LSTM on the demo corpus"
	@echo "make test       run the quick tests"
	@echo "make test-slow  run the slow tests"
	@echo "make test-peers check against SpeechBrain, pyannote.audio, Resemblyzer and Whisper"
	@echo "make test-stores train and export against a local S3 server, on TensorFlow 2.16"
	@echo "make test-runtime build the install for servers, and use a model in it"
	@echo "make lint       run ruff, mypy and import-linter"
	@echo "make install    only set up $(VENV), as each of the others does first"

train: install
	$(BIN)/tfspk-train --params params/lstm.json $(ARGS)

test: install-dev
	$(PYTEST) $(ARGS)

test-slow: install-dev
	$(PYTEST) -m slow $(ARGS)

# Resemblyzer's own list of dependencies needs a compiler, and Whisper's brings GPU libraries.
test-peers: install-dev
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --no-compile $(PEER_PACKAGES)
	$(PEERS)/bin/python -m pip install --quiet --no-deps resemblyzer==0.1.4 openai-whisper==20250625
	rm -rf $(PEERS)/references
	$(PEERS)/bin/python tools/peer_references.py $(PEERS)/references
	test -z "$$TFSPK_TEST_DATA" || \
	    $(PEERS)/bin/python tools/whisper_reference.py "$$TFSPK_TEST_DATA" $(PEERS)/references/whisper
	TFSPK_TEST_PEERS=$(PEERS) $(BIN)/python -m pytest -m slow -k "test_peers or whisper" \
	    tests/importing/test_peers.py tests/diarization/test_formats.py $(ARGS)

# tensorflow-io holds TensorFlow at 2.16, so it too gets an environment of its own.
test-stores:
	$(MAKE) install-dev VENV=$(STORES) EXTRAS=io,test-stores
	$(STORES)/bin/python -m pytest -m s3 tests/test_stores.py $(ARGS)

# The install for servers, made afresh as a user would make it.
test-runtime: install-dev
	rm -rf $(RUNTIME) deploy/runtime/build
	$(PYTHON) -m venv $(RUNTIME)
	$(RUNTIME)/bin/python -m pip install --quiet ./deploy/runtime
	TFSPK_TEST_RUNTIME=$(RUNTIME) $(BIN)/python -m pytest tests/test_server_install.py $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/python $(BIN)/lint-imports

install: REQUIREMENT = .
install-dev: REQUIREMENT = .[$(EXTRAS)]
install install-dev: venv
	@$(FINGERPRINT) | cmp -s - "$(VENV)/installed$(REQUIREMENT)" || { \
	    echo "Installing tfspk and its dependencies in $(VENV)"; \
	    $(BIN)/python -m pip install --editable "$(REQUIREMENT)" \
	    && $(FINGERPRINT) > "$(VENV)/installed$(REQUIREMENT)"; }

# Keeps an environment that works, and replaces one whose Python is gone or that has no pip.
venv:
	@{ $(BIN)/python $(NEW_ENOUGH) && $(BIN)/python -c 'import pip'; } 2>/dev/null || { \
	    $(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
	        echo "tfspk needs Python 3.10 or later, but $(PYTHON) gives: $$($(PYTHON) -V 2>&1)"; \
	        echo "Install a newer one and name it, as in: make train PYTHON=python3.12"; \
	        exit 1; } >&2; \
	    $(PYTHON) -m venv $$(test -f $(VENV)/pyvenv.cfg && echo --clear) $(VENV); }
