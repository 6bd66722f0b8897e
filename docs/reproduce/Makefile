# An experiment as file rules: make rebuilds only what changed, and stops at a missed --require.
# Run it from the project's root with `make reproduce`.

BIN ?= .venv/bin
OUT ?= build/reproduce
HERE := docs/reproduce
PLMRF := $(BIN)/plmrf
PYTHON := $(BIN)/python
TRAIN := sample_data/boots_train.npz
TEST := sample_data/boots_test.npz
METHODS := pseudolikelihood likelihood
NOISES := 0.1 0.2

# The minimum log-likelihood of a test image that each method must reach.
MIN_SCORE.pseudolikelihood := -120
MIN_SCORE.likelihood := -75.5

# A failed gate must not leave its output behind, and models are worth keeping.
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all

all: $(addprefix $(OUT)/,boots.png restoration.png methods.png denoising.png rock.png report.html)

$(OUT):
	mkdir -p $@

$(OUT)/%.model.json: $(TRAIN) | $(OUT)
	$(PLMRF) fit $< --parameters per-pixel --method $* -o $@

$(OUT)/%.scores.json: $(OUT)/%.model.json $(TEST)
	$(PLMRF) evaluate $^ --json --require 'log_likelihood.per_image>=$(MIN_SCORE.$*)' > $@

$(OUT)/%.samples.npy: $(OUT)/%.model.json
	$(PLMRF) sample $< -o $@

$(OUT)/report.html: $(OUT)/likelihood.model.json $(TEST)
	$(PLMRF) evaluate $^ --report $@

$(OUT)/boots.png: $(HERE)/boots.py $(TRAIN) $(foreach m,$(METHODS),$(OUT)/$m.scores.json $(OUT)/$m.samples.npy)
	$(PYTHON) $^ $@

# Restoration: flip pixels of test images, or hide their right halves, and ask for each pixel's probability.

$(OUT)/noisy-%.npy: $(HERE)/add_noise.py $(TEST) | $(OUT)
	$(PYTHON) $^ $* $@

$(OUT)/restored-%.npy: $(OUT)/likelihood.model.json $(OUT)/noisy-%.npy
	$(PLMRF) sample $< --given $(OUT)/noisy-$*.npy --noise $* --mean -o $@

$(OUT)/left-half.npy: | $(OUT)
	$(PYTHON) -c "import numpy; numpy.save('$@', numpy.indices((28, 28))[1] < 14)"

$(OUT)/completed.npy: $(OUT)/likelihood.model.json $(TEST) $(OUT)/left-half.npy
	$(PLMRF) sample $< --given $(TEST) --select :16 --known $(OUT)/left-half.npy -o $@

$(OUT)/restoration.png: $(HERE)/restoration.py $(TEST) $(OUT)/completed.npy \
		$(foreach p,$(NOISES),$(OUT)/noisy-$p.npy $(OUT)/restored-$p.npy)
	$(PYTHON) $^ $@

# A rock in 3-D, from slices.

$(OUT)/slices.tif: $(HERE)/slices.py | $(OUT)
	$(PYTHON) $^ $@

$(OUT)/rock.json: $(OUT)/slices.tif
	$(PLMRF) fit $< --dimensions 3 --radius 3 --cliques 2x2 -o $@

$(OUT)/rock.tif: $(OUT)/rock.json
	$(PLMRF) sample $< -n 1 --shape 128x128x128 -o $@

$(OUT)/rock.png: $(HERE)/rock.py $(OUT)/slices.tif $(OUT)/rock.tif
	$(PYTHON) $^ $@

# The estimators against a known θ, and denoising with no clean data.

$(OUT)/methods.png $(OUT)/denoising.png: $(OUT)/%.png: $(HERE)/%.py | $(OUT)
	$(PYTHON) $^ $@
