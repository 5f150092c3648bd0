"""What DATA, CFG and WEIGHTS stand for."""

from dataclasses import replace
from pathlib import Path

from bindweed_cli.core.errors import notes
from bindweed_cli.core.names import Names, numbered
from bindweed_cli.darknet.data_file import DataFile, read_given_names
from bindweed_cli.darknet.network import Network, read_network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.model.locating import DarknetModel, class_names, names_file_of
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import Device

READER = Reader(clip=False, missing_is_empty=True)


def read_named_network(data: Path, cfg: Path, *, any_names: bool = False) -> tuple[Network, Names]:
    """With `any_names`, too many names or too few are only noted."""
    network = read_network(cfg)
    network.require_heads()
    names_file = DataFile(data).file("names") or names_file_of(cfg, network.classes)
    if not (any_names and names_file):
        return network, class_names(network, names_file)
    names = read_given_names(names_file)
    if len(names) != network.classes:
        notes.warning(f"{names_file} names {len(names)} classes, but {cfg} has {network.classes}.")
    return network, names[: network.classes] + numbered(network.classes)[len(names) :]


def read_model(
    data: Path, cfg: Path, weights: Path, *, any_names: bool = False, letterbox: bool | None = None
) -> DarknetModel:
    """Read a model that sees Darknet's pixels. `letterbox` overrules the cfg."""
    network, names = read_named_network(data, cfg, any_names=any_names)
    letterbox = network.letterbox if letterbox is None else letterbox
    record = replace(Record.of(network, names), family="darknet", letterbox=letterbox)
    return DarknetModel(network, read_weights(weights, network), record)


def open_detector(model: DarknetModel, device: Device, threads: int | None = None) -> Detector:
    return Detector(model.to_onnx(), model.network.source, device, threads)


def read_labelled_set(data: Path, split: str, names: Names, *, clip: bool = False) -> Dataset:
    """Read a list's photos and labels. As in Darknet, a label's number is its class, whatever the names are."""
    return replace(READER, names=names, clip=clip).load([data], split).with_pixels()
