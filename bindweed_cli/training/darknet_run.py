"""A training run with Darknet's schedule, log lines and file names."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import may_draw
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.lists import DataFile
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.record import Record
from bindweed_cli.reports import charts
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.families.classic.recipe import ClassicRecipe
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.trainer import Trainer

_HEADROOM = 1.5  # photos are kept this much larger than the network, for the crops that zoom in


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
        self._record = replace(Record.of(network, dataset.names), as_darknet=True)
        roomy = replace(
            self._record, size=(int(network.input.width * _HEADROOM), int(network.input.height * _HEADROOM))
        )
        self._recipe = ClassicRecipe(
            network, PhotoStore(dataset, lambda size: min(size, roomy.working_size(size), key=max))
        )
        if not self._recipe.last_step:
            raise network.net.error("max_batches", "training needs max_batches, such as max_batches=6000.")
        if ignored := self._recipe.ignored_keys():
            notes.warning(f"These keys of {network.source} are ignored: {', '.join(ignored)}.")
        torch.manual_seed(seed)
        module, seen = DarknetModule(network), 0
        if weights:
            start = read_weights(weights, network, backbone=True)
            module.load_weights(start)
            seen = 0 if clear else start.seen
        if seen // self._recipe.batch_size >= self._recipe.last_step:
            notes.warning(f"{weights} has finished max_batches, so training starts from iteration 0, as with -clear.")
            seen = 0
        self._trainer = Trainer(module, self._recipe, device, seed)
        if self._trainer.team.size > 1:
            raise BindweedError("`detector train` runs as one process. Use `bindweed train` under torchrun.")
        self._trainer.seen, self._trainer.step = seen, seen // self._recipe.batch_size

        self._valid, self._iou, self._chart = valid, iou_thresh, chart or Path("chart.png")
        self._backup, self._base = Path(data.written("backup") or "backup"), Path(network.source).name.partition(".")[0]
        self._backup.mkdir(parents=True, exist_ok=True)
        self._numbered_every = data.section.integer("saveweights", 10_000 if self._recipe.last_step >= 10_000 else 1000)
        self._last_every = data.section.integer("savelast", 100)
        self._map_every = max(100, map_epochs * len(dataset.photos) // self._recipe.batch_size)
        self._burn_in = network.net.integer("burn_in", 0, least=0)
        self._draws = may_draw(self._chart, charts.SIGNATURE)

    def events(self) -> Iterator[str | Scores]:
        """Train, and yield each line of the log and each validation."""
        trainer, last = self._trainer, self._recipe.last_step
        losses: list[tuple[int, float]] = []
        maps: list[tuple[int, float]] = []
        before = time.monotonic()
        for chunks in trainer.upcoming():
            loss, step = trainer.learn(chunks, trainer.step / last), trainer.step
            losses.append((step, average := 0.9 * losses[-1][1] + 0.1 * loss if losses else loss))
            seconds, before = time.monotonic() - before, time.monotonic()
            yield (
                f" {step}: {loss:f}, {average:f} avg loss, {self._recipe.rate(step, 0):f} rate, {seconds:f} seconds, "
                f"{step * self._recipe.batch_size} images, {(last - step) * seconds / 3600:f} hours left"
            )
            if self._valid and (step == last or (step >= self._burn_in and step % self._map_every == 0)):
                model = self._model().to_onnx()
                yield (scores := score_model(model, self._valid, trainer.scoring_device, "darknet", self._iou))
                if all(scores.map >= earlier for _, earlier in maps):
                    self._save("best")
                maps.append((step, scores.map))
            if step % self._numbered_every == 0:
                self._save(str(step))
            if step % self._last_every == 0 or step == last:
                self._save("last")
                if self._draws:
                    write_whole(self._chart, charts.training_chart(losses, maps))
            if step == last:
                self._save("final")
                return

    def _model(self) -> DarknetModel:
        module = self._trainer.averaged
        return DarknetModel(module.network, module.dump_weights(self._trainer.seen), self._record)

    def _save(self, ending: str) -> None:
        write_whole(path := self._backup / f"{self._base}_{ending}.weights", self._model().weights.to_bytes())
        notes.info(f"Saving weights to {path}")
