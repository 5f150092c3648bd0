"""An ImageNet backbone from the Hugging Face hub, as Darknet weights."""

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights

REPOSITORY = "timm/resnet18.a1_in1k"
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_DEAD = 1e-12  # dead channels hold denormal numbers, which processors multiply very slowly


def resnet18_weights(network: Network, otherwise: str = "--init none") -> Weights:
    try:
        stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        raise BindweedError(
            f"Cannot fetch {REPOSITORY} from huggingface.co ({type(error).__name__}). Go online, or use {otherwise}."
        ) from None
    tensors = {name: np.where(np.abs(array) < _DEAD, 0, array).astype(np.float32) for name, array in stored.items()}
    # Sorted names are in the cfg's order: conv1, then each block's conv1, conv2 and downsample.
    kernels = sorted(name for name, array in tensors.items() if array.ndim == 4)
    layers = zip(network.convolutions.values(), kernels, strict=False)  # a network may end sooner, or go on
    if any(layer.kernel != tensors[name].shape for layer, name in layers):
        raise BindweedError(f"The ImageNet weights fit --arch resnet18, and not {network.source}.")
    parts = {}
    for (index, layer), name in zip(network.convolutions.items(), kernels, strict=False):
        norm = name.removesuffix("weight").replace("conv", "bn").replace("downsample.0", "downsample.1")
        statistics = np.stack([tensors[norm + key] for key in ("weight", "running_mean", "running_var")])
        parts[index] = ConvolutionWeights(tensors[norm + "bias"], statistics, tensors[name])
        if not index:  # Darknet subtracts no mean, so the first layer takes in ImageNet's normalisation
            tensors[name] /= _DEVIATION[:, None, None]
            statistics[1] += tensors[name].sum(axis=(2, 3)) @ _MEAN
        if not layer.batch_norm:
            kernel, bias = parts[index].folded()
            parts[index] = ConvolutionWeights(bias, None, kernel)
    return Weights(parts)
