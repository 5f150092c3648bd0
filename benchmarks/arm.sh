#!/usr/bin/env bash
# Runs a model on 64-bit ARM under QEMU, and compares its boxes with this machine's.
#   benchmarks/arm.sh PHOTOS WORK_DIR [MODEL [COUNT]]
# Needs micromamba, Debian's qemu-user-static and libc6-arm64-cross, and a python that has bindweed.
set -euo pipefail
ulimit -c 0
checkout=$(cd "$(dirname "$0")/.." && pwd)
photos=$1 work=$(realpath -m "$2") model=${3:-beet-int8} count=${4:-6}

if [ ! -d "$work/packages" ]; then
  micromamba create --quiet --yes --no-pyc --prefix "$work/arm" --platform linux-aarch64 --channel conda-forge python=3.11
  python -m pip install --quiet --no-compile --target "$work/packages" --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    click msgspec numpy onnxruntime opencv-python-headless pillow simplejpeg typing_extensions
fi

program='
import sys, pathlib, numpy as np, bindweed_cli as bindweed
photos, model, count, out = sys.argv[1:]
detector = bindweed.load(model, device="cpu", threads=1)
paths = sorted(pathlib.Path(photos).rglob("*.jpg"))
found = [detector(bindweed.read_photo(path), 0.1) for path in paths[:: max(1, len(paths) // int(count))][: int(count)]]
np.save(out, np.vstack([np.column_stack([[n] * len(one), one.classes, one.scores, one.xyxy]) for n, one in enumerate(found)]))
'
python -c "$program" "$photos" "$model" "$count" "$work/here.npy"
# A Raspberry Pi 4 has no dot-product instructions. A Pi 5 has, and takes other kernels.
for board in "cortex-a72 0xd08" "cortex-a76 0xd0b"; do
  read -r cpu part <<< "$board"
  # ONNX Runtime reads the CPU's kind from files that QEMU would pass through from this machine.
  root=$work/$cpu
  mkdir -p "$root/proc" "$root/sys/devices/system/cpu"
  ln -sfn /usr/aarch64-linux-gnu/lib "$root/lib"
  printf 'processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: %s\nCPU revision\t: 1\n' \
    "$part" > "$root/proc/cpuinfo"
  echo 0 | tee "$root"/sys/devices/system/cpu/{possible,present,online} > /dev/null
  PYTHONPATH="$checkout:$work/packages" qemu-aarch64-static -cpu "$cpu" -L "$root" "$work/arm/bin/python" \
    -c "$program" "$photos" "$model" "$count" "$work/$cpu.npy"
  python - "$work/here.npy" "$work/$cpu.npy" $cpu <<'PYTHON'
import sys
import numpy as np
from bindweed_cli.core.boxes import iou

here, arm = np.load(sys.argv[1]), np.load(sys.argv[2])
overlap = iou(here[:, None, 3:], arm[:, 3:]) * (here[:, None, :2] == arm[:, :2]).all(axis=2)
sure, arm_sure = here[:, 2] > 0.25, arm[:, 2] > 0.25
least = min(overlap[sure].max(axis=1).min(), overlap[:, arm_sure].max(axis=0).min())
gap = np.abs(here[:, 2] - arm[overlap.argmax(axis=1), 2])[sure].max()
print(f"{sys.argv[3]}: {arm_sure.sum()} boxes above 0.25, and {sure.sum()} here. Least IoU {least:.3f}, scores within {gap:.4f}.")
sys.exit(int(least < 0.5))
PYTHON
done
