"""A sprayer in a closed loop: a camera moves over stitched photos, and spray lands where the valves' wires say.

    python benchmarks/sprayer.py timing DATA    real time, true boxes: lateness, and where spray lands
    python benchmarks/sprayer.py weeds DATA     weeds hit and ground sprayed, by a model and by excess green
    python benchmarks/sprayer.py faults DATA    real time: from each injected fault until every valve is closed
    python benchmarks/sprayer.py hour DATA      an hour of frames, as fast as they go: memory and drift

The pins are gpiozero's mock ones, or with --serial the far end of a pseudo-terminal.
"""

import argparse
import contextlib
import itertools
import os
import pty
import resource
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from gpiozero import Device
from gpiozero.pins.mock import MockFactory, MockPin

import bindweed_cli as bindweed
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.imaging.cameras import camera_frames, newest
from bindweed_cli.imaging.vegetation import excess_green
from bindweed_cli.spray.drivers import GpioValves, SerialValves
from bindweed_cli.spray.running import run_live

SIDE, WIDTH_M, NOZZLES, RATE, SPEED = 512, 0.65, 8, 30, 3.0
PIXEL_M = WIDTH_M / SIDE
CAMERA_LAG_S, VALVE_LAG_S, JITTER_S, EXPOSURE_S, DROPPED = 0.03, 0.02, 0.004, 0.002, 0.02
OFFSET_M = 0.8
PINS = list(range(10, 10 + NOZZLES))
FAULTS = ("detector hangs", "detector fails", "camera hangs", "camera fails", "black", "driver fails", "SIGTERM")


def boom(margin_m, offset_m=OFFSET_M):
    return bindweed.Boom(NOZZLES, WIDTH_M, offset_m, CAMERA_LAG_S + VALVE_LAG_S, margin_m, forward="down")


class Field:
    """A set's photos end to end, repeating. Travel is the row at the picture's top, and runs downward."""

    def __init__(self, folder):
        dataset = Reader().load([folder])
        order = np.random.default_rng(0).permutation(len(dataset.photos))
        photos = [cv2.resize(bindweed.read_photo(dataset.photos[index].path), (SIDE, SIDE)) for index in order]
        self.names, self.length = dataset.names, SIDE * len(photos)
        self.pixels = np.vstack([*photos, photos[0], photos[1]])
        labels = dataset.labels
        self.corners = (labels.xyxy + np.argsort(order)[labels.photos, None] * np.array([0, 1, 0, 1])) * SIDE
        self.classes = labels.classes
        self.weeds = self.corners[labels.classes == self.names.index("weed")]

    def frame(self, travel_m, speed):
        """Blurred by the motion. The true row is stamped into two pixels, for `true_boxes`."""
        row, blur = travel_m / PIXEL_M % self.length, 2 * round(speed * EXPOSURE_S / PIXEL_M / 2) + 1
        top = int(row)
        frame = cv2.addWeighted(self.pixels[top:][:SIDE], 1 - row % 1, self.pixels[top + 1 :][:SIDE], row % 1, 0)
        frame = cv2.blur(frame, (1, blur))
        frame.reshape(-1)[:4] = np.array([row], np.float32).view(np.uint8)
        return frame

    def true_boxes(self, frame):
        row = float(frame.reshape(-1)[:4].view(np.float32)[0])
        corners = np.vstack([self.corners - (0, top, 0, top) for top in (row, row - self.length)])
        return bindweed.Boxes.of(corners / SIDE, np.tile(self.classes, 2)).clipped()

    def wanted(self, laps, widened):
        """Return (lane, start, stop) of every weed, in metres of travel, `widened` by so many pixels a side."""
        lanes = (self.weeds[:, ::2] + np.array([-widened, widened])) * NOZZLES / SIDE
        spans = (self.weeds[:, 1::2] - SIDE / 2) * PIXEL_M + OFFSET_M
        return np.array(
            [
                (nozzle, *(span + lap * self.length * PIXEL_M))
                for lap in range(-1, laps)
                for (left, right), span in zip(lanes, spans, strict=True)
                for nozzle in range(int(left), int(np.ceil(right)))
            ]
        )


class Drive:
    """3 m/s, wavering by 3%. With stops, it brakes to a halt and starts again every 12 s, at up to 2.4 m/s²."""

    def __init__(self, seconds, stops=True):
        self.times = np.arange(0, seconds + 2, 0.001 if seconds < 600 else 0.01)
        self.speeds = SPEED * (1 + 0.03 * np.sin(2 * self.times))
        if stops:
            from_stop = np.abs(self.times % 12 - 8)
            self.speeds *= (1 - np.cos(np.pi * np.clip((from_stop - 0.3) / 2, 0, 1))) / 2
        self.travels = np.cumsum(self.speeds) * self.times[1]

    def travel(self, time_s):
        return np.interp(time_s, self.times, self.travels)

    def speed(self, time_s):
        return np.interp(time_s, self.times, self.speeds)


class Camera:
    """Stands in for cv2.VideoCapture: frames come late, unevenly, and some not at all."""

    def __init__(self, field, drive):
        self.field, self.drive, self.rng = field, drive, np.random.default_rng(1)
        self.start, self.number = time.perf_counter() + 0.05, -1

    def read(self):
        self.number += 1 + (self.rng.random() < DROPPED)
        taken = self.number / RATE
        frame = self.field.frame(self.drive.travel(taken), self.drive.speed(taken))
        arrives = self.start + taken + CAMERA_LAG_S + self.rng.uniform(0, JITTER_S)
        time.sleep(max(0, arrives - time.perf_counter()))
        return True, frame

    def get(self, _):
        return 1000 * self.number / RATE

    def release(self):
        pass

    def frames(self, seconds):
        frames = newest(camera_frames(self, "simulated"), "simulated", 0.5)
        return itertools.takewhile(lambda frame: frame.time_s < seconds, frames)


@contextlib.contextmanager
def wired(serial):
    """Give a driver, and the list of (time, nozzle, is open) that its wires show."""
    changes = []

    class Pin(MockPin):
        def _change_state(self, value):
            if super()._change_state(value):
                changes.append((time.perf_counter(), PINS.index(int(self.info.name[4:])), value))

    def listen(far):
        mask = 0
        with contextlib.suppress(OSError), open(far, "rb") as lines:
            for line in lines:
                now, earlier, mask = time.perf_counter(), mask, int(line.split()[1], 16)
                changes.extend(
                    (now, one, bool(mask >> one & 1)) for one in range(NOZZLES) if (mask ^ earlier) >> one & 1
                )

    if serial:
        far, near = pty.openpty()
        driver = SerialValves(os.ttyname(near))
        os.close(near)
        threading.Thread(target=listen, args=(far,), daemon=True).start()
    else:
        Device.pin_factory = MockFactory(pin_class=Pin)
        driver = GpioValves(PINS)
    with contextlib.closing(driver):
        yield driver, changes


def landed(changes, drive):
    """Return (lane, start, stop) of the spray on the ground. Facing down the picture, nozzle 0 is at its right."""
    since, spans = {}, []
    for time_s, nozzle, is_open in changes:
        position = drive.travel(time_s + VALVE_LAG_S)
        if is_open:
            since[nozzle] = position
        elif nozzle in since:
            spans.append((NOZZLES - 1 - nozzle, since.pop(nozzle), position))
    return np.reshape(spans, (-1, 3))


def misses(sprayed, field, end_m):
    """Return how far each end of an opening is from a weed's, and how far each weed's end is from any spray."""
    laps, errors = int(end_m / PIXEL_M / field.length) + 2, []
    wanted = field.wanted(laps, 2)  # either lane will do for a weed that only touches their border
    for nozzle, *ends in sprayed[sprayed[:, 2] < end_m]:
        errors.append(np.abs(wanted[wanted[:, 0] == nozzle, 1:] - ends).min(axis=0))
    wanted, unsprayed = field.wanted(laps, -2), []
    for nozzle, *ends in wanted[(wanted[:, 1] > OFFSET_M) & (wanted[:, 2] < end_m)]:
        own = sprayed[sprayed[:, 0] == nozzle]
        unsprayed += [np.maximum(own[:, 1] - end, end - own[:, 2]).clip(0).min(initial=1) for end in ends]
    return np.ravel(errors), np.array(unsprayed)


def spread(values, unit):
    return f"median {np.median(values):.2f}, p99 {np.percentile(values, 99):.2f}, most {np.max(values):.2f} {unit}"


def timing(field, given):
    model = bindweed.load(given.model, threads=1)
    drive, events = Drive(given.seconds), []

    def detect(frame):
        model(frame)  # for its load
        return field.true_boxes(frame)

    sprayer = bindweed.Sprayer(detect, field.names, boom(0))
    with wired(given.serial) as (driver, changes):
        camera = Camera(field, drive)
        run_live(sprayer, camera.frames(given.seconds), events.append, driver)
    end_m = drive.travel(given.seconds - 0.1)
    sprayed = landed([(when - camera.start, *change) for when, *change in changes], drive)
    errors, unsprayed = misses(sprayed, field, end_m)
    late = [1000 * event.late_s for event in events[:-NOZZLES] if event.nozzle is not None]
    print(f"{len(late)} switches over {end_m:.0f} m. Lateness: {spread(late, 'ms')}")
    print(f"An opening's end from a weed's: {spread(100 * errors, 'cm')}")
    print(f"A weed's end from any spray: {spread(100 * unsprayed, 'cm')}")


def offline(field, detect, drive, seconds, margin_m):
    """Yield each frame's time and changes, with no waiting and no jitter."""
    sprayer = bindweed.Sprayer(detect, field.names, boom(margin_m))
    for time_s in np.arange(round(seconds * RATE)) / RATE:
        events = sprayer.update(field.frame(drive.travel(time_s), drive.speed(time_s)), time_s + CAMERA_LAG_S)
        assert not sprayer.fault, sprayer.fault
        yield sprayer, [(one.at_s, one.nozzle, one.event == "open") for one in events if one.nozzle is not None]


def green_boxes(frame, threshold):
    """Every green patch is a weed, as in a sprayer for fallow ground."""
    green = excess_green(cv2.GaussianBlur(frame, (3, 3), 0.7)) > threshold
    places = cv2.connectedComponentsWithStats(green.astype(np.uint8))[2][1:]
    places = places[places[:, 4] >= 10]
    return bindweed.Boxes.of(np.hstack([places[:, :2], places[:, :2] + places[:, 2:4]]) / SIDE, np.ones(len(places)))


def weeds(field, given):
    model, rows = bindweed.load(given.model, threads=1), np.arange(field.length)
    seconds = (field.length * PIXEL_M + 2) / SPEED
    drive = Drive(seconds, stops=False)
    detectors = {f"model above {at}": lambda frame, at=at: model(frame, at) for at in (0.05, 0.1, 0.2, 0.3, 0.5)}
    if model.has_masks:
        detectors |= {f"leaves above {at}": lambda frame, at=at: model.segment(frame, at) for at in (0.1, 0.3)}
    detectors |= {f"excess green above {at}": lambda frame, at=at: green_boxes(frame, at) for at in given.greens}
    print("| Detector | Weeds hit | Ground sprayed |\n|---|---|---|")
    for name, detect in detectors.items():
        changes = [one for _, some in offline(field, detect, drive, seconds, 0.02) for one in some]
        is_wet = np.zeros((field.length, NOZZLES), bool)
        for nozzle, *span in landed(changes, drive):
            start, stop = (np.array(span) - OFFSET_M) / PIXEL_M + SIDE / 2
            is_wet[:, int(nozzle)] |= (start <= rows) & (rows < stop)
        wet = is_wet.repeat(SIDE // NOZZLES, axis=1)
        hits = [wet[top:bottom, left:right].mean() >= 0.5 for left, top, right, bottom in field.weeds.astype(int)]
        print(f"| {name} | {np.mean(hits):.1%} | {is_wet.mean():.1%} |")


def one_fault(field, kind, rng):
    """Return the seconds from a fault, injected while a valve is open, until all are closed."""
    struck, over = [], threading.Event()

    def strikes(*kinds):
        if kind in kinds and not struck and changes and time.perf_counter() > changes[0][0] + wait_s:
            struck.append(time.perf_counter())
        return kind in kinds and bool(struck)

    def detect(_):
        if strikes("detector hangs"):
            over.wait(0.2)
        if strikes("detector hangs", "detector fails"):
            raise RuntimeError(kind)
        if strikes("SIGTERM") and not over.is_set():
            over.set()
            os.kill(os.getpid(), signal.SIGTERM)
        return bindweed.Boxes.of() if strikes("black") else bindweed.Boxes.of([0, 0, 0.3, 1], [1])

    class Faulty(Camera):
        def read(self):
            frame = super().read()[1]
            if strikes("camera hangs"):
                over.wait(0.2)
            return not strikes("camera hangs", "camera fails"), frame * (not strikes("black"))

    class Driver:
        def switch(self, is_open):
            if any(is_open) and strikes("driver fails"):
                raise OSError(kind)
            driver.switch(is_open)

    wait_s = rng.uniform(0, 0.04)
    sprayer = bindweed.Sprayer(detect, field.names, boom(0, offset_m=0.2))
    with wired(serial=False) as (driver, changes), contextlib.suppress(Exception, SystemExit):
        run_live(sprayer, Faulty(field, Drive(1, stops=False)).frames(2), lambda _: None, Driver())
    over.set()
    is_closed = not any({nozzle: is_open for _, nozzle, is_open in changes}.values())
    if is_closed and not struck:
        print("A pass ended before its fault, as one can on a busy machine. It is run again.")
        return one_fault(field, kind, rng)
    return max(0, changes[-1][0] - struck[0]) if is_closed else np.inf


def some_faults(folder, numbers):
    cv2.setNumThreads(1)
    field = Field(folder)
    return [
        (number, one_fault(field, FAULTS[number % len(FAULTS)], np.random.default_rng(number))) for number in numbers
    ]


def faults(_, given):
    shares = [range(first, given.count, given.processes) for first in range(given.processes)]
    with ProcessPoolExecutor(given.processes) as pool:
        numbers, seconds = np.concatenate(list(pool.map(some_faults, itertools.repeat(given.data), shares))).T
    for index, kind in enumerate(FAULTS):
        print(f"{kind}: {spread(1000 * seconds[numbers % len(FAULTS) == index], 'ms')}")
    print(f"Closed within 100 ms: {np.sum(seconds <= 0.1)} of {len(seconds)}")


def hour(field, given):
    """Errors are those of the first and the last minute, or of halves of a shorter run."""
    drive, window = Drive(given.seconds), min(60 * RATE, int(given.seconds * RATE) // 2)
    frames = offline(field, field.true_boxes, drive, given.seconds, 0)
    for name, skipped in ("First", 0), ("Last", int(given.seconds * RATE) - 2 * window):
        for _ in itertools.islice(frames, skipped):
            pass
        sprayed = landed([one for _, some in itertools.islice(frames, window) for one in some], drive)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        lap_m = field.length * PIXEL_M
        sprayed[:, 1:] -= (sprayed[:, 1:2] - OFFSET_M + WIDTH_M) // lap_m * lap_m
        errors, _ = misses(sprayed, field, 2 * lap_m)
        print(f"{name} {window / RATE:.0f} s: peak {peak:.0f} MB; an opening's end: {spread(100 * errors, 'cm')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["timing", "weeds", "faults", "hour"])
    parser.add_argument("data", type=Path, help="square photos of crop and `weed`, such as beet/valid")
    parser.add_argument("--model", default="beet-int8")
    parser.add_argument("--seconds", type=float, help="60, or 3600 for `hour`")
    parser.add_argument("--serial", action="store_true")
    parser.add_argument("--count", type=int, default=1000, help="of faults")
    parser.add_argument("--processes", type=int, default=5, help="that inject faults side by side")
    parser.add_argument("--greens", type=float, nargs="+", default=[0.15, 0.2, 0.25, 0.3, 0.4])
    given = parser.parse_args()
    given.seconds = given.seconds or (3600 if given.what == "hour" else 60)
    globals()[given.what](Field(given.data), given)
