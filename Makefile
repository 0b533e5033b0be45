# A thin front for the `tinykiln` command. Each target installs what it needs, and no more.
define USAGE
make flash    [BOARD=stm32f7] [MODEL=file] [DATA=file] [PORT=port] [EMULATE=1] [ARGS=...]
make validate (likewise, for a board that is already flashed)
make check    [BOARD=stm32f7] [MODEL=file] [DATA=file] [ARGS=...]
make example  NAME=keywords|gestures|robot_vacuum|sleep_posture|bed_exit [ARGS=--quick]
make test     [ARGS=...]
make lint
make bench    MODELS=folder [PEERS=file] [ARGS=...]
make constraints [ARGS=--upgrade]

BOARD is a built-in board, a board file, or any of PlatformIO's, as in BOARD=pio:esp32dev.
endef

BOARD ?= stm32f7
ifeq ($(value MODEL),)
override MODEL = examples/digits/digits.keras
DATA ?= examples/digits/samples.npz
endif

# Users' text reaches the shell through the environment, so spaces and quotes in it mean nothing.
override BOARD := $(value BOARD)
override MODEL := $(value MODEL)
override DATA := $(value DATA)
override PORT := $(value PORT)
override MODELS := $(value MODELS)
override PEERS := $(value PEERS)
export BOARD MODEL DATA PORT MODELS PEERS USAGE

ifndef PYTHON
PYTHON := $(shell sh converter/tinykiln/tools/find-python.sh)
endif
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
TINYKILN := $(BIN)/python -m tinykiln

new_enough = $(shell "$(PYTHON)" -c 'import sys; print("yes" if sys.version_info >= (3, 11) else "")' 2>/dev/null)
python = $(if $(new_enough),$(PYTHON),$(error Python 3.11 to 3.14 is needed. Install one, or name it with PYTHON=path))
bootstrap = PYTHONPATH=converter "$(python)" -m tinykiln.tools.bootstrap .venv
emulate = $(filter-out 0 no false off,$(EMULATE))
model = --board="$$BOARD" $${DATA:+"--data=$$DATA"} $(ARGS) -- "$$MODEL"
device = $(if $(emulate),--emulate) $${PORT:+"--port=$$PORT"}

# $(call prepare,PURPOSE). The board's tools come before what the model needs, such as TensorFlow,
# so that a tool which this computer cannot have, and the question from sudo, come before the long
# download.
define prepare
@$(bootstrap) --board="$$BOARD" --model="$$MODEL" --base-first
@$(TINYKILN) setup --board="$$BOARD" --for $(1) >/dev/null
@$(bootstrap) --model="$$MODEL"
endef

.PHONY: help flash validate check example test lint bench constraints for-development
.NOTPARALLEL:

help:
	@echo "$$USAGE"

flash:
	$(call prepare,$(if $(emulate),emulate,flash))
	@$(TINYKILN) flash $(device) $(model)

validate:
	$(call prepare,$(if $(emulate),emulate,build))
	@$(TINYKILN) validate $(device) $(model)

check:
	$(call prepare,build)
	@$(TINYKILN) check $(model)

example:
	$(call prepare,emulate)
	$(BIN)/python -m examples.$(or $(NAME),$(error Give NAME=keywords, gestures, robot_vacuum, sleep_posture or bed_exit)) $(ARGS)

test: for-development
	@$(TINYKILN) setup --for test >/dev/null
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: for-development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

bench: for-development
	@$(BIN)/python -m benchmarks.models $${PEERS:+"--peers=$$PEERS"} $(ARGS) -- "$$MODELS"

# Versions that are pinned already stay as they are, unless ARGS has --upgrade.
constraints:
	@$(bootstrap)
	@$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--override .ci/overrides.txt --no-annotate --custom-compile-command "make constraints" \
		--no-emit-package pip --no-python-downloads --quiet --output-file constraints.txt $(ARGS)

for-development:
	@$(bootstrap) dev
