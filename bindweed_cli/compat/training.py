"""A run with Darknet's schedule, file names and log lines."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import side_picture
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.record import Record
from bindweed_cli.reports.charts import training_chart
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.distributed import World
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipes.classic.recipe import Classic, ignored_keys
from bindweed_cli.training.recipes.yolo import require_trainable
from bindweed_cli.training.trainer import Trainer


class DarknetRun:
    def __init__(
        self,
        network: Network,
        data: DataFile,
        dataset: Dataset,
        valid: Dataset | None,
        weights: Path | None,
        *,
        clear: bool,
        map_epochs: int,
        iou_thresh: float,
        chart: Path | None,
        device: str,
        seed: int,
    ) -> None:
        require_trainable(network)
        torch.manual_seed(seed)
        module, record = DarknetModule(network), replace(Record.of(network, dataset.names), family="darknet")
        self._recipe = recipe = Classic(module, record)
        world = World(device)
        if not recipe.default_steps:
            raise network.net.error("max_batches", "training needs max_batches, such as max_batches=6000.")
        if world.size > 1:
            raise BindweedError("`detector train` runs as one process. Use `bindweed train` under torchrun.")
        self.trainer = Trainer(recipe, dataset, world, seed)
        if ignored := ignored_keys(network):
            notes.warning(f"These keys of {network.source} are ignored: {', '.join(ignored)}.")
        if weights:
            start = read_weights(weights, network, backbone=True)
            module.load_weights(start)
            if not clear and start.seen // recipe.images_per_step >= recipe.default_steps:
                notes.warning(
                    f"{weights} has finished max_batches, so training starts from iteration 0, as with -clear."
                )
            elif not clear:
                self.trainer.seen, self.trainer.step = start.seen, start.seen // recipe.images_per_step

        self._valid, self._iou, self._chart = valid, iou_thresh, side_picture(chart or Path("chart.png"), "train")
        self._backup, self._base = Path(data.written("backup") or "backup"), Path(network.source).name.partition(".")[0]
        self._backup.mkdir(parents=True, exist_ok=True)
        self._numbered_every = data.section.integer("saveweights", 10_000 if recipe.default_steps >= 10_000 else 1000)
        self._last_every = data.section.integer("savelast", 100)
        self._map_every = max(100, map_epochs * len(dataset.photos) // recipe.images_per_step)
        self._burn_in = network.net.integer("burn_in", 0, least=0)
        self._averages: list[tuple[int, float]] = []
        self._maps: list[tuple[int, float]] = []

    def events(self) -> Iterator[str | Scores]:
        """Train, and yield each line of Darknet's log and each validation."""
        recipe, before = self._recipe, time.monotonic()
        for loss in self.trainer.steps(lambda: self.trainer.step / recipe.default_steps):
            step, scores = self.trainer.step, self._after_step(loss)
            seconds, before = time.monotonic() - before, time.monotonic()
            yield (
                f" {step}: {loss:f}, {self._averages[-1][1]:f} avg loss, {recipe.rate(step):f} rate, "
                f"{seconds:f} seconds, {step * recipe.images_per_step} images, "
                f"{(recipe.default_steps - step) * seconds / 3600:f} hours left"
            )
            if scores:
                yield scores

    def _after_step(self, loss: float) -> Scores | None:
        """Validate and save, if either is due."""
        step, is_last, scores = self.trainer.step, self.trainer.step >= self._recipe.default_steps, None
        self._averages.append((step, 0.9 * self._averages[-1][1] + 0.1 * loss if self._averages else loss))
        if self._valid and (is_last or (step >= self._burn_in and step % self._map_every == 0)):
            onnx = self._model().to_onnx()
            scores = score_model(onnx, self._valid, self.trainer.scoring_device, "darknet", self._iou)
            if all(scores.map >= earlier for _, earlier in self._maps):
                self._save("best")
            self._maps.append((step, scores.map))
        if step % self._numbered_every == 0:
            self._save(str(step))
        if step % self._last_every == 0 or is_last:
            self._save("last")
            if self._chart:
                self._chart.write(training_chart(self._averages, self._maps))
        if is_last:
            self._save("final")
        return scores

    def _model(self) -> DarknetModel:
        module = self._recipe.module
        return DarknetModel(module.network, module.dump_weights(self.trainer.seen), self._recipe.record)

    def _save(self, ending: str) -> None:
        path = self._backup / f"{self._base}_{ending}.weights"
        write_whole(path, self._model().weights.to_bytes())
        notes.info(f"Saving weights to {path}")
