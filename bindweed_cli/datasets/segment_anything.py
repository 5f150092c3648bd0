"""Segment Anything 2, through transformers."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import transformers

# isort: split
import torch  # second, so that what is missing names the extra that has both

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import cores
from bindweed_cli.imaging.images import Image

_BOXES_AT_ONCE = 16


class SegmentAnything:
    """A `Segmenter`, by its name on the Hugging Face Hub or from a folder."""

    def __init__(self, model: str, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise BindweedError("torch finds no CUDA device. Use --device cpu")
        self._device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        torch.set_num_threads(cores())
        library: Any = transformers  # its annotations differ between releases
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        try:
            self._processor = library.Sam2Processor.from_pretrained(model)
            network, found = library.Sam2Model.from_pretrained(model, use_safetensors=True, output_loading_info=True)
        except (OSError, ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise BindweedError(f"Cannot load {model} ({cause}). Offline, give its folder with --model.") from None
        if found["missing_keys"]:
            raise BindweedError(f"{model} is not a Segment Anything 2 model.")
        self._network = network.to(self._device).eval()

    @torch.inference_mode()
    def __call__(self, image: Image, boxes: Floats) -> Iterator[Floats]:
        rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        given = self._processor(
            images=rgb, input_boxes=[boxes.tolist()], input_data_format="channels_last", return_tensors="pt"
        ).to(self._device)
        embeddings = self._network.get_image_embeddings(given["pixel_values"])
        for some in given["input_boxes"].split(_BOXES_AT_ONCE, dim=1):
            found = self._network(image_embeddings=embeddings, input_boxes=some, multimask_output=False)
            yield from np.asarray(found.pred_masks[0, :, 0].float().cpu())
