PYTHON ?= python3
DATA ?= ../shared/data
PHOTO ?= examples/drawn/drawn_0.jpg
BIN := .venv/bin
PEERS := runs/peers

.PHONY: demo test lint weights bench race reproduce

demo: .venv/core
	$(BIN)/bindweed synth examples/drawn --out demo/synthetic --count 24
	$(BIN)/bindweed anchors demo/synthetic --plot demo/anchors.png
	$(BIN)/bindweed detect examples/drawn --thresh 0.005 --no-images --out demo/scored > /dev/null
	$(BIN)/bindweed map --gt examples/drawn --pred demo/scored --report demo/report
	$(BIN)/bindweed detect "$$PHOTO" --out demo/detected
	@echo
	@echo "The examples are drawn, not real photos. The pictures are here:"
	@echo "  demo/detected/               the plants found in $$PHOTO"
	@echo "  demo/synthetic/preview.jpg   synthetic training images"
	@echo "  demo/anchors.png             box sizes and anchors"
	@echo "  demo/report/report.html      scores and PR curves"
export PHOTO

test: .venv/all
	$(BIN)/pytest

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Drawn scenes with another seed than the examples' are one of the sets that lend plants and soil.
WEEDS := crop soy_plant caruru_weed grassy_weed black_grass charlock cleavers common_chickweed common_wheat fat_hen \
	loose_silky_bent maize scentless_mayweed shepherds_purse small_flowered_cranesbill
MIX = "$(DATA)/beet" --size 512 --mm-per-pixel 1.3 --resume $(foreach name,$(WEEDS),--class-map $(name)=weed) \
	$(foreach set,seedlings seedlings sesame sesame soy sudars,--borrow "$(DATA)/$(set)") --borrow runs/drawn
# The number of threads changes the rounding, and so the weights.
TRAIN = taskset -c 0 $(BIN)/bindweed train $(MIX)
START := 5649e43

weights: .venv/all
	$(BIN)/python examples/draw_scenes.py runs/drawn --count 20 --seed 1
	mkdir -p runs/start
	for suffix in cfg weights names; do git show $(START):weights/beet.$$suffix > runs/start/best.$$suffix; done
	$(TRAIN) --arch swift --init runs/start --steps 11000 --out runs/further
	$(BIN)/python examples/blend_runs.py runs/start runs/further 0.35 runs/beet
	$(TRAIN) --arch proposed --init none --steps 6000 --out runs/proposed
	for suffix in cfg weights names onnx; do cp runs/beet/best.$$suffix weights/beet.$$suffix; done
	rm -f weights/beet-int8.onnx weights/proposed.onnx
	$(BIN)/bindweed export runs/beet -o weights/beet-int8.onnx --int8 "$(DATA)/beet"
	$(BIN)/bindweed export runs/proposed -o weights/proposed.onnx --int8 "$(DATA)/beet"
	$(BIN)/python benchmarks/robustness.py "$(DATA)"

bench: .venv/all $(PEERS)/ultralytics $(PEERS)/opencv4
	$(BIN)/python benchmarks/speed.py runs/bench $(PEERS)
	$(BIN)/python benchmarks/demo.py runs/bench $(PEERS)
	$(BIN)/python benchmarks/scaling.py runs/bench
	$(BIN)/python benchmarks/real_photos.py "$(DATA)" runs/bench
	$(BIN)/python benchmarks/training_cores.py "$(DATA)" runs/bench

race: .venv/all $(PEERS)/ultralytics
	$(BIN)/python benchmarks/race.py "$(DATA)" runs/race $(PEERS)

reproduce: .venv/all
	$(BIN)/python benchmarks/reproduce.py "$(DATA)" runs/reproduce
	$(BIN)/python benchmarks/twostage_detectors.py "$(DATA)" runs/twostage
	$(BIN)/python benchmarks/twostage_boxes.py "$(DATA)" runs/twostage

.venv/core: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/all: .venv/core
	$(BIN)/pip install --quiet --editable '.[train,geo,cluster,label,robot,outline,heic,test]'
	touch $@

# Peers never share an environment with bindweed: ultralytics is AGPL, and OpenCV 4 would replace 5.
$(PEERS)/ultralytics:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet ultralytics openvino nncf onnx onnxruntime onnxslim hotcoco pycocotools || (rm -r $@; false)

$(PEERS)/opencv4:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet 'opencv-python-headless==4.14.*' || (rm -r $@; false)
