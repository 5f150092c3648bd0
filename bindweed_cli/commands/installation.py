"""What is installed, what really works, and what is in conflict. It imports nothing until asked."""

from importlib import import_module, metadata
from typing import get_args

from bindweed_cli.core.errors import BindweedError

# Each module, with the packages that can provide it.
MODULES = {
    "numpy": ("numpy",),
    "cv2": ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime", "onnxruntime-directml", "onnxruntime-openvino"),
    "onnx": ("onnx",),
    "PIL": ("pillow",),
    "simplejpeg": ("simplejpeg",),
    "sklearn": ("scikit-learn",),
    "matplotlib": ("matplotlib",),
    "jinja2": ("Jinja2",),
    "openpyxl": ("openpyxl",),
    "msgspec": ("msgspec",),
    "yaml": ("PyYAML",),
    "defusedxml": ("defusedxml",),
    "torch": ("torch",),
}
_OPTIONAL = ("torch",)


def versions_and_problems() -> tuple[dict[str, str | None], list[str]]:
    versions: dict[str, str | None] = {}
    problems = []
    for module, packages in MODULES.items():
        installed = [package for package in packages if _is_installed(package)]
        if len(installed) > 1:
            problems.append(
                f"{' and '.join(installed)} overwrite each other's files. "
                f"Run: pip uninstall -y {' '.join(installed)}, then: pip install {installed[0]}"
            )
        try:
            versions[module] = str(import_module(module).__version__)
        except Exception as error:  # a broken binary package can raise anything
            versions[module] = None
            if installed or module not in _OPTIONAL:
                removal = f"pip uninstall -y {' '.join(installed)}, then: " if installed else ""
                problems.append(f"{module} does not load ({error}). Run: {removal}pip install {packages[0]}")
    return versions, problems


def working_devices() -> dict[str, str | None]:
    """Run the bundled model on each device. Return None for one that works, and otherwise why not."""
    import numpy as np

    from bindweed_cli.detect.detector import load
    from bindweed_cli.model.session import Device

    devices: dict[str, str | None] = {}
    for device in get_args(Device)[1:]:
        try:
            load(device=device)(np.zeros((64, 64, 3), np.uint8))
            devices[device] = None
        except BindweedError as error:
            devices[device] = str(error)
    return devices


def _is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))
