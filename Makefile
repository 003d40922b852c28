# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
FLAIR := .venv-flair/bin/python
XLA := .venv-xla/bin/python
ONNX := .venv-onnx/bin/python
# Where torch comes from, if not from the usual index. The README names the one for a small CPU build.
TORCH_INDEX ?=
# The folder of public data sets (docs/performance.md). Tests that need it skip without it.
DATA ?= $(GLOTFIT_DATA)
# Libraries that only the benchmarks compare with. `make peers` adds them to .venv.
PEERS := model2vec==0.10.0 skeletoken==0.6.1 setfit==1.2.0 cleanlab==2.9.0 openvino==2026.5.1 nncf==3.5.0 \
	bm25s==0.3.18 usearch==2.26.6 semhash==0.5.0

PYTEST = GLOTFIT_DATA=$(abspath $(DATA)) $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup
install_torch = $(1) -m pip install --quiet -c constraints.txt torch $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX))

.PHONY: demo test test-slow test-full gpu-check lint generated peers bench bench-to-score bench-few-shot bench-tag bench-labels bench-abstain bench-wide bench-precision bench-serve bench-serve-costly bench-students bench-blend bench-search bench-paragraphs bench-scale bench-tune bench-glossary

demo: .venv/installed
	$(BIN)/glotfit demo

test: .venv/installed-dev
	$(PYTEST) -m 'not slow and not pretrained and not full' $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m '(slow or pretrained) and not full' $(ARGS)

test-full: .venv/installed-full .venv-flair/installed .venv-xla/installed .venv-onnx/installed
	GLOTFIT_FLAIR_PYTHON=$(abspath $(FLAIR)) GLOTFIT_XLA_PYTHON=$(abspath $(XLA)) \
		GLOTFIT_ONNX_PYTHON=$(abspath $(ONNX)) $(PYTEST) $(ARGS)

# For anyone with a GPU, once. DEVICE is cuda or mps, by the system, or cpu for a small run.
gpu-check: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu_check $(if $(DEVICE),--device $(DEVICE)) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to a setting or a public name.
generated: .venv/installed-dev
	$(BIN)/python docs/keywords.py
	$(BIN)/python docs/settings.py
	$(BIN)/python -m tests.stored.public

peers: .venv/installed-peers

# Results are saved in benchmarks/results/ as they come, and the same command goes on where it stopped.
bench: .venv/installed-dev .venv-flair/installed
	$(if $(DATA),,$(error Name the folder of public data sets: make bench DATA=FOLDER))
	$(BIN)/python -m benchmarks.speed --data $(DATA) --flair-python $(FLAIR) $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-to-score bench-tag bench-few-shot bench-tune)

bench-to-score: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-to-score DATA=FOLDER))
	$(BIN)/python -m benchmarks.to_score --data $(DATA) $(ARGS)

bench-few-shot: .venv/installed-peers
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-few-shot DATA=FOLDER))
	$(BIN)/python -m benchmarks.few_shot --data $(DATA) $(ARGS)

bench-tag: .venv/installed-dev .venv-flair/installed
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-tag DATA=FOLDER))
	$(BIN)/python -m benchmarks.tagging --data $(DATA) --flair-python $(FLAIR) $(ARGS)

bench-labels: .venv/installed-peers
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-labels DATA=FOLDER))
	$(BIN)/python -m benchmarks.wrong_labels --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.next_rows --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.self_training --data $(DATA)

bench-abstain: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-abstain DATA=FOLDER))
	for job in clinc banking jigsaw; do $(BIN)/python -m benchmarks.abstaining $$job --data $(DATA) || exit; done
	$(BIN)/python -m benchmarks.folds --data $(DATA)

bench-wide: .venv/installed-peers
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-wide DATA=FOLDER))
	$(BIN)/python -m benchmarks.wide --data $(DATA) $(ARGS)

bench-precision: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-precision DATA=FOLDER))
	$(BIN)/python -m benchmarks.precision --data $(DATA) $(ARGS)

bench-students: .venv/installed-peers
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-students DATA=FOLDER))
	$(BIN)/python -m benchmarks.students --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.embedder_students --data $(DATA)

bench-tune: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-tune DATA=FOLDER))
	$(BIN)/python -m benchmarks.tuning --data $(DATA) $(ARGS)

bench-blend: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-blend DATA=FOLDER))
	$(BIN)/python -m benchmarks.blending --data $(DATA) $(ARGS)

bench-search: .venv/installed-peers
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-search DATA=FOLDER))
	$(BIN)/python -m benchmarks.mining --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.duplicates --data $(DATA)
	$(BIN)/python -m benchmarks.retrieval --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.search --data $(DATA) $(ARGS)

bench-paragraphs: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-paragraphs DATA=FOLDER))
	$(BIN)/python -m benchmarks.paragraphs --data $(DATA) $(ARGS)

bench-glossary: .venv/installed-dev
	$(if $(DATA),,$(error Name the folder of public data sets: make bench-glossary DATA=FOLDER))
	$(BIN)/python -m benchmarks.glossary --data $(DATA) $(ARGS)

bench-serve: .venv/installed-dev
	$(if $(and $(DATA),$(RUN)),,$(error Name the data and a classifier: make bench-serve DATA=FOLDER RUN=RUN))
	$(BIN)/python -m benchmarks.serve --data $(DATA) --run $(RUN) $(ARGS)

bench-serve-costly: .venv/installed-dev
	$(BIN)/python -m benchmarks.serve_costly $(ARGS)

bench-scale: .venv/installed-dev
	$(BIN)/python -m benchmarks.scale $(if $(DATA),--data $(DATA)) $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(call install_torch,$(BIN)/python)
	$(BIN)/pip install --quiet -c constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[dev]'
	touch $@

.venv/installed-peers: .venv/installed-dev Makefile
	$(BIN)/pip install --quiet -c constraints.txt $(PEERS)
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry  # it reports usage, and OpenVINO runs without it
	touch $@

.venv/installed-full: .venv/installed-dev
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[deepspeed,ray,spark]'
	touch $@

# torch_xla ends at 2.9 and imports only beside that torch. conda-forge has a small CPU build of it.
.venv-xla/installed: pyproject.toml
	micromamba create --yes --quiet --prefix $(abspath .venv-xla) -c conda-forge python=3.11 'pytorch=2.9.1=cpu_generic*' pip
	$(XLA) -m pip install --quiet torch_xla==2.9.0 --editable .
	touch $@

# What an ONNX export's card says to install, unpinned and without torch.
.venv-onnx/installed:
	$(PYTHON) -m venv .venv-onnx
	$(ONNX) -m pip install --quiet onnxruntime tokenizers
	touch $@

# Flair holds transformers below version 5, so it needs an environment of its own.
.venv-flair/installed:
	$(PYTHON) -m venv .venv-flair
	$(call install_torch,$(FLAIR))
	$(FLAIR) -m pip install --quiet flair==0.15.1
	touch $@
