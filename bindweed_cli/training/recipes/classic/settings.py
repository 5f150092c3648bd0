"""A cfg's training keys, and the first paper's values for them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bindweed_cli.darknet.network import Network
from bindweed_cli.training.recipes.classic.loss import LossSettings
from bindweed_cli.training.recipes.classic.rates import rate_schedule
from bindweed_cli.training.recipes.classic.whole_photos import Augmentation

# Keys that do nothing to a detector in Darknet either, or nothing at this value.
_IDLE = {"angle": None, "aspect": None, "cls_normalizer": None, "letter_box": None, "truth_thresh": "1"}
_OF_THE_LAST_HEAD = ("jitter", "resize", "random", "max")


@dataclass(frozen=True)
class ClassicSettings:
    steps: int
    batch: int
    subdivisions: int
    rate: Callable[[int], float]
    adam: bool
    momentum: float
    betas: tuple[float, float]
    epsilon: float
    decay: float
    augmentation: Augmentation
    losses: list[LossSettings]
    stops: dict[int, int]  # each layer's `stopbackward`

    @staticmethod
    def of(network: Network) -> "ClassicSettings":
        net = network.net
        return ClassicSettings(
            steps=net.integer("max_batches", 0, least=0),
            batch=net.integer("batch", 1, most=65_536),
            subdivisions=net.integer("subdivisions", 1),
            rate=rate_schedule(net),
            adam=net.switch("adam"),
            momentum=net.number("momentum", 0.9),
            betas=(net.number("B1", 0.9), net.number("B2", 0.999)),
            epsilon=net.number("eps", 0.000001),
            decay=net.number("decay", 0.0001),
            augmentation=Augmentation.of(network),
            losses=[LossSettings.of(network.sections[index]) for index in network.heads],
            stops={index: one.integer("stopbackward", 0, least=0) for index, one in enumerate(network.sections)},
        )

    def as_in_the_paper(self) -> "ClassicSettings":
        return replace(
            self,
            steps=26_000,
            batch=64,
            rate=lambda step: 0.02 * 0.1 ** (step // 20_000),
            adam=True,
            augmentation=replace(self.augmentation, saturation=1.5, exposure=1.5, hue=0, size_factor=1.4),
            losses=[replace(one, box_loss="mse", box_weight=5, iou_thresh=1, empty_weight=0.5) for one in self.losses],
        )

    @property
    def chunk_size(self) -> int:
        return self.batch // self.subdivisions

    @property
    def images_per_step(self) -> int:
        return self.chunk_size * self.subdivisions

    def frozen_layers(self, step: int) -> int:
        """Count the first layers that do not learn: `stopbackward=1` holds them for good, and more until that step."""
        return max((index + 1 for index, stop in self.stops.items() if stop == 1 or step < stop), default=0)


def ignored_keys(network: Network) -> list[str]:
    """Name the keys that training does not obey, once the cfg's settings have been read."""
    unread = [(key, one.options[key].text) for one in (network.net, *network.sections) for key in one.unread()]
    keys = [key for key, value in unread if value != "0" and _IDLE.get(key, "") not in (None, value)]
    return [key for key in dict.fromkeys(keys) if key not in _OF_THE_LAST_HEAD]
