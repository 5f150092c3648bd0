"""A sprayer in a closed loop: a camera moves over stitched photos, and spray lands where the valves say.

python benchmarks/sprayer.py timing DATA    in real time, on mock pins, with true boxes: lateness, and where spray lands
python benchmarks/sprayer.py weeds DATA     weeds hit and ground sprayed, by a model and by excess green
"""

import argparse
import time
from functools import partial

import cv2
import numpy as np
from gpiozero import Device
from gpiozero.pins.mock import MockFactory, MockPin

import bindweed_cli as bindweed
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.imaging.video import Frame, newest
from bindweed_cli.spray.hardware import GpioValves
from bindweed_cli.spray.running import run_live

SIDE, WIDTH_M, OFFSET_M, NOZZLES, RATE, SPEED = 512, 0.65, 0.8, 8, 30, 3.0
CAMERA_LAG_S, VALVE_LAG_S, JITTER_S, EXPOSURE_S, DROPPED = 0.03, 0.02, 0.004, 0.002, 0.02
PIXEL_M, FIRST_PIN = WIDTH_M / SIDE, 10
boom = partial(bindweed.Boom, NOZZLES, WIDTH_M, OFFSET_M, CAMERA_LAG_S + VALVE_LAG_S, forward="down")


class Pass:
    """Down a set's photos, laid end to end, at 3 m/s wavering by 3%. With stops, it brakes to a halt every 12 s."""

    def __init__(self, folder, laps, stops):
        dataset = Reader().load([folder])
        order = np.tile(np.random.default_rng(0).permutation(len(dataset.photos)), laps)
        photos = [cv2.resize(bindweed.read_photo(dataset.photos[index].path), (SIDE, SIDE)) for index in order]
        self.names, self.length = dataset.names, SIDE * len(photos)
        self.pixels = np.vstack([*photos, *[photos[0]] * 4])  # room for the nozzles to reach the end
        labels = [dataset.labels.of_photo(index) for index in order]
        corners = np.vstack([np.add(own.xyxy, (0, row, 0, row)) for row, own in enumerate(labels)]) * SIDE
        self.weeds = corners[np.concatenate([own.classes for own in labels]) == self.names.index("weed")]
        times = np.arange(0, self.length * PIXEL_M + 2, 0.001)
        speeds = SPEED * (1 + 0.03 * np.sin(2 * times))
        if stops:
            speeds *= (1 - np.cos(np.pi * np.clip((np.abs(times % 12 - 8) - 0.3) / 2, 0, 1))) / 2
        self.top = partial(np.interp, xp=times, fp=np.cumsum(speeds) * 0.001 / PIXEL_M)  # the picture's first row
        self.frame_times = np.arange(0, times[self.top(times) < self.length + SIDE][-1], 1 / RATE)

    def frame(self, time_s):
        """Blurred by the motion. The true row is stamped into two pixels, for `true_boxes`."""
        row = self.top(time_s)
        top, blur = int(row), 2 * round((self.top(time_s + EXPOSURE_S) - row) / 2) + 1
        frame = cv2.addWeighted(self.pixels[top:][:SIDE], 1 - row % 1, self.pixels[top + 1 :][:SIDE], row % 1, 0)
        frame = cv2.blur(frame, (1, blur))
        frame.reshape(-1)[:4] = np.array([row], np.float32).view(np.uint8)
        return frame

    def true_boxes(self, frame):
        row = float(frame.reshape(-1)[:4].view(np.float32)[0])
        classes = np.full(len(self.weeds), self.names.index("weed"))
        return bindweed.Boxes.of((self.weeds - (0, row, 0, row)) / SIDE, classes).clipped()

    def landed(self, changes):
        """Return (lane, first row, last row) of the spray. Facing down the picture, nozzle 0 is at its right."""
        since, spans = {}, []
        for time_s, nozzle, is_open in changes:
            row = self.top(time_s + VALVE_LAG_S) + SIDE / 2 - OFFSET_M / PIXEL_M
            if is_open:
                since[nozzle] = row
            elif nozzle in since:
                spans.append((NOZZLES - 1 - nozzle, since.pop(nozzle), row))
        return np.reshape(spans, (-1, 3))


def live_frames(drive, start):
    """Frames come late, unevenly, and some not at all."""
    rng = np.random.default_rng(1)
    for number, time_s in enumerate(drive.frame_times):
        pixels, stamp = drive.frame(time_s), start + time_s + CAMERA_LAG_S
        time.sleep(max(0, stamp + rng.uniform(0, JITTER_S) - time.perf_counter()))
        if rng.random() > DROPPED:
            yield Frame(number, time_s, pixels, stamp)


def spread(values, unit):
    return f"median {np.median(values):.2f}, p99 {np.percentile(values, 99):.2f}, most {np.max(values):.2f} {unit}"


def timing(given, model):
    drive, events, changes = Pass(given.data, given.laps, stops=True), [], []

    class Pin(MockPin):
        def _change_state(self, value):
            if super()._change_state(value):
                changes.append((time.perf_counter() - start, int(self.info.name[4:]) - FIRST_PIN, value))

    def detect(frame):
        model(frame)  # for its load
        return drive.true_boxes(frame)

    Device.pin_factory = MockFactory(pin_class=Pin)
    driver, start = GpioValves(range(FIRST_PIN, FIRST_PIN + NOZZLES)), time.perf_counter() + 0.05
    frames = newest(live_frames(drive, start), "simulated", 0.5)
    run_live(bindweed.Sprayer(detect, drive.names, boom(margin_m=0)), frames, events.append, driver)
    late = [1000 * event.late_s for event in events[:-NOZZLES] if event.nozzle is not None]
    print(f"{len(late)} switches over {drive.length * PIXEL_M:.0f} m. Lateness: {spread(late, 'ms')}")
    # Either lane will do for a weed that only touches their border.
    first_lane, last_lane = ((drive.weeds[:, ::2] + (-2, 2)) * NOZZLES // SIDE).T
    errors = [
        np.abs(drive.weeds[(first_lane <= lane) & (lane <= last_lane), 1::2] - rows).min(axis=0)
        for lane, *rows in drive.landed(changes)
    ]
    print(f"An opening's end from a weed's: {spread(100 * PIXEL_M * np.ravel(errors), 'cm')}")


def weeds(given, model):
    drive = Pass(given.data, 1, stops=False)

    def all_green(frame):
        """As a sprayer for fallow ground does."""
        clumps = find_clumps(clear_vegetation(frame))
        return bindweed.Boxes.of(clumps.xyxy, np.full(len(clumps.xyxy), model.names.index("weed")))

    detectors = {f"Boxes above {at}": partial(model, threshold=at) for at in given.thresholds}
    detectors |= {f"Leaves above {at}": partial(model.segment, threshold=at) for at in given.thresholds}
    print("| Detector | Weeds hit | Ground sprayed |\n|---|---|---|")
    for name, detect in (detectors | {"All that is green": all_green}).items():
        sprayer, events = bindweed.Sprayer(detect, model.names, boom()), []
        for time_s in drive.frame_times:
            events += sprayer.update(drive.frame(time_s), time_s + CAMERA_LAG_S)
        events += sprayer.finish()
        assert not sprayer.fault, sprayer.fault
        is_wet = np.zeros((drive.length, NOZZLES), bool)
        changes = [(one.at_s, one.nozzle, one.event == "open") for one in events if one.nozzle is not None]
        for lane, first, last in drive.landed(changes).round().clip(0).astype(int):
            is_wet[first:last, lane] = True
        wet = is_wet.repeat(SIDE // NOZZLES, axis=1)
        hits = [wet[top:bottom, left:right].mean() >= 0.5 for left, top, right, bottom in drive.weeds.astype(int)]
        print(f"| {name} | {np.mean(hits):.1%} | {is_wet.mean():.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["timing", "weeds"])
    parser.add_argument("data", help="square photos of crop and `weed`, such as beet/valid")
    parser.add_argument("--model", default="beet-int8")
    parser.add_argument("--laps", type=int, default=10, help="over the photos, for `timing`")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[0.1, 0.3])
    given = parser.parse_args()
    {"timing": timing, "weeds": weeds}[given.what](given, bindweed.load(given.model, threads=1))
