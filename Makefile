PYTHON ?= python3
VENV ?= .venv
CLASSIC ?= .venv-classic
CONDA ?= micromamba
BIN := $(abspath $(VENV))/bin
# Small tensors gain more from two processes than from two threads.
TEST_FLAGS ?= -n 2 --dist loadfile

.PHONY: install demo test test-exhaustive coverage lint install-classic test-classic performance

install: $(VENV)/installed

# mim looks for a package in site-packages, where an editable install leaves nothing: hence the link.
$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e ".[standalone,dev]"
	ln -sfn "$(CURDIR)/mmdet_points" \
		"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/mmdet_points"
	touch $@

DEMO_CONFIG := configs/lsnet_multi_tiny.py
DEMO_DIR := work_dirs/demo/$(shell date +%Y%m%d_%H%M%S)
DEMO_FLAGS = --data "$(or $(DATA),$(DEMO_DIR)/data)" --work-dir $(DEMO_DIR)

demo: install
	$(if $(DATA),,$(BIN)/python -m mmdet_points make_data $(DEMO_DIR)/data)
	$(BIN)/python -m mmdet_points train $(DEMO_CONFIG) $(DEMO_FLAGS) \
		$(if $(DATA),,--epochs 7 --cfg-options train_cfg.val_interval=7)
	$(BIN)/python -m mmdet_points test $(DEMO_CONFIG) $(DEMO_DIR)/best.pth $(DEMO_FLAGS) \
		--show-dir $(DEMO_DIR)/pictures
	@echo "The pictures are in $(DEMO_DIR)/pictures"

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TEST_FLAGS)

test-exhaustive: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -m exhaustive

coverage: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TEST_FLAGS) --cov=mmdet_points --cov-fail-under=90

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The classic stack: PyTorch 2.1 and compiled mmcv, from conda-forge.
install-classic: $(CLASSIC)/installed

$(CLASSIC)/installed: pyproject.toml setup.py
	$(CONDA) create -y -p "$(abspath $(CLASSIC))" -c conda-forge python=3.10 pip \
		'mmcv=2.1.0=cpu*' 'pytorch=2.1.*=cpu*' 'torchvision=*=cpu*'
	$(CLASSIC)/bin/pip install -e . mmdet==3.3.0 openmim pytest pytest-xdist \
		'numpy<2' 'opencv-python-headless<4.11' 'setuptools>=77,<81'
	touch $@

test-classic: install-classic
	OMP_NUM_THREADS=1 $(CLASSIC)/bin/python -m pytest $(TEST_FLAGS)

# Timing stock needs compiled mmcv, and tracing a step needs current PyTorch. For a GPU, name a
# Python that has both as STOCK_PYTHON.
performance: install $(if $(STOCK_PYTHON),,install-classic)
	$(or $(STOCK_PYTHON),$(CLASSIC)/bin/python) -m benchmarks.performance "$(or $(DATA),data/coco)"
	CUDA_VISIBLE_DEVICES= $(BIN)/python -m benchmarks.performance "$(or $(DATA),data/coco)" counts
