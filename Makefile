PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
BIOME := npx --yes @biomejs/biome@2.6.11
SWAGGER_UI := swagger-ui-dist@5.36.0

.PHONY: run demo test lint bench gpu-check lock swagger-ui

run: $(INSTALLED)
	$(BIN)/factpatch serve --model gpt2=openai-community/gpt2

demo: $(INSTALLED)
	$(BIN)/factpatch demo

# A file's tests share slow fixtures, so they stay in one process.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# The last line needs Node.js. `check --write` in place of `ci` formats the JavaScript.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

# DATA=FOLDER takes the public benchmark records in place of the probe set's facts.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)")
	$(BIN)/python -m benchmarks.waits $(if $(DATA),--data "$(DATA)")
	$(BIN)/python -m benchmarks.overhead --model openai-community/gpt2 --only embedded --jobs 12
	$(BIN)/python -m benchmarks.scale $(if $(DATA),--data "$(DATA)")

# Needs a GPU of 48 GB. ARGS="--size tiny --device cpu" runs the same steps with none.
gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Resolves pyproject.toml afresh. The build tag and CUDA's packages depend on the machine, so they stay out.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet "$$(grep '^torch==' requirements.lock)" ".[dev]"
	{ echo '# Constraints for pip, written by `make lock`.'; \
	  build/lock/bin/pip freeze --exclude factpatch | sed 's/+.*//' | grep -Ev '^(nvidia|cuda|triton)'; \
	} > build/requirements.lock
	mv build/requirements.lock requirements.lock

# Copies the viewer at /docs, unchanged and with its licences, from its makers' package, at SWAGGER_UI.
swagger-ui:
	mkdir -p build app/dashboard/static/swagger-ui
	tar -xzf "build/$$(npm pack --silent --pack-destination build $(SWAGGER_UI))" --strip-components 1 \
	  -C app/dashboard/static/swagger-ui \
	  $(addprefix package/,LICENSE NOTICE swagger-ui.css swagger-ui-bundle.js swagger-ui-bundle.js.LICENSE.txt)

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("factpatch needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing the dependencies into .venv. The first time takes a few minutes."
	$(BIN)/pip install -qq --constraint requirements.lock --editable ".[dev]"
	touch $@
