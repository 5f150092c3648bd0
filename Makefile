PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
DATA ?= ../shared/data
PHOTO ?= examples/drawn/drawn_0.jpg
BIN := .venv/bin
PEERS := runs/peers

.PHONY: demo test quick lint weights weights-beet weights-proposed accuracy bench race reproduce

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

# The workers share the cores, so idle threads must sleep, not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

test: .venv/all
	$(PYTEST)

quick: .venv/all
	$(PYTEST) -m "not slow"

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# To the bundled models, every plant but beet is a weed. A set that is borrowed twice is drawn from twice as often.
WEEDS := crop soy_plant caruru_weed grassy_weed black_grass charlock cleavers common_chickweed common_wheat fat_hen \
	loose_silky_bent maize scentless_mayweed shepherds_purse small_flowered_cranesbill seedling grass vine
TRAIN = $(BIN)/bindweed train "$(DATA)/beet" --init none --size 512 --mm-per-pixel 1.3 --crop sugar_beet --resume \
	$(foreach set,seedlings seedlings sesame sesame,--borrow "$(DATA)/$(set)") \
	$(foreach set,assembled assembled assembled soy drawn,--borrow runs/$(set)) \
	$(foreach name,$(WEEDS),--class-map $(name)=weed)

weights: weights-beet weights-proposed

# The errors that were measured on `beet` are dropped, since they say nothing about a user's field.
weights-beet: runs/borrowed
	$(TRAIN) --arch swift --steps 30000 --out runs/beet
	for suffix in weights names; do cp runs/beet/best.$$suffix weights/beet.$$suffix; done
	sed 's/"accuracy": {[^}]*}/"accuracy": null/' runs/beet/best.cfg > weights/beet.cfg
	rm -f weights/beet*.onnx
	$(BIN)/bindweed export weights/beet.cfg -o weights/beet.onnx
	$(BIN)/bindweed export weights/beet.cfg -o weights/beet-int8.onnx --int8 "$(DATA)/beet"
	$(BIN)/python benchmarks/bundled.py "$(DATA)"

weights-proposed: runs/borrowed
	$(TRAIN) --arch proposed --steps 6000 --out runs/proposed
	rm -f weights/proposed.onnx
	$(BIN)/bindweed export runs/proposed -o weights/proposed.onnx --int8 "$(DATA)/beet"

# Soy's outlines hold some soil, so its boxes give better cut-outs. The drawn scenes have another seed than the examples.
runs/borrowed: | .venv/all
	$(BIN)/bindweed data convert "$(DATA)/soy/train" --to darknet --out runs/soy
	rm -r runs/soy/masks
	$(BIN)/python examples/assemble_plants.py runs/assembled "$(DATA)/sesame" "$(DATA)/seedlings"
	$(BIN)/python examples/draw_scenes.py runs/drawn --count 20 --seed 1
	touch $@

accuracy: .venv/all
	$(BIN)/python benchmarks/accuracy.py "$(DATA)" runs/accuracy

bench: .venv/all $(PEERS)/ultralytics $(PEERS)/opencv4
	$(BIN)/python benchmarks/speed.py "$(DATA)" runs/bench --peers $(PEERS) --tables detect darknet scoring commands
	$(BIN)/python benchmarks/training_cores.py "$(DATA)/beet" runs/bench

race: .venv/all $(PEERS)/ultralytics
	$(BIN)/python benchmarks/race.py "$(DATA)" runs/race $(PEERS)

reproduce: .venv/all
	$(BIN)/python benchmarks/reproduce.py "$(DATA)" runs/reproduce
	$(BIN)/python benchmarks/twostage_boxes.py "$(DATA)/sudars"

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
	$@/bin/pip install --quiet ultralytics openvino onnx onnxruntime onnxslim hotcoco pycocotools || (rm -r $@; false)

$(PEERS)/opencv4:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet 'opencv-python-headless==4.14.*' || (rm -r $@; false)
