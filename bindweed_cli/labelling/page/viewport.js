// Zoom and pan. Points are [x, y] in fractions of the photo.

import { $, clamp } from "./common.js";

const PADDING = 8, MOST_ZOOM = 24;
let size = [1, 1], zoom = 1, centre = [0.5, 0.5];

export const viewport = { onChange() {}, width: 1, height: 1 };

export function lookAt(newZoom = zoom, newCentre = centre, newSize = size) {
  const stage = $("#stage"), room = [stage.clientWidth, stage.clientHeight];
  [size, zoom] = [newSize, clamp(newZoom, 1, MOST_ZOOM)];
  const scale = zoom * Math.min(...room.map((side, axis) => (side - 2 * PADDING) / size[axis]));
  const shown = size.map((side) => side * scale);
  centre = newCentre.map((at, axis) => {
    const margin = Math.min(0.5, (room[axis] / 2 - PADDING) / shown[axis]);
    return clamp(at, margin, 1 - margin);
  });
  const [left, top] = centre.map((at, axis) => room[axis] / 2 - at * shown[axis]);
  [viewport.width, viewport.height] = shown;
  Object.assign($("#world").style, { left: `${left}px`, top: `${top}px`, width: `${shown[0]}px`, height: `${shown[1]}px` });
  viewport.onChange();
}

export function zoomBy(factor, about = centre) {
  const done = clamp(zoom * factor, 1, MOST_ZOOM) / zoom;
  lookAt(zoom * done, centre.map((at, axis) => about[axis] + (at - about[axis]) / done));
}

function panBy(right, down) {
  lookAt(zoom, [centre[0] - right / viewport.width, centre[1] - down / viewport.height]);
}

export function keepInSight([x, y]) {
  const stage = $("#stage");
  const isFar = (at, middle, shown, room) => Math.abs(at - middle) * shown > 0.42 * room;
  if (isFar(x, centre[0], viewport.width, stage.clientWidth) || isFar(y, centre[1], viewport.height, stage.clientHeight)) lookAt(zoom, [x, y]);
}

export function pointOf({ clientX, clientY }) {
  const world = $("#world").getBoundingClientRect();
  return [(clientX - world.x) / world.width, (clientY - world.y) / world.height];
}

// Handles the wheel, pans and pinches, and hands one pointer's presses to `begin`, which returns what a drag does.
export function listen(begin) {
  const stage = $("#stage"), pointers = new Map();
  let drag = null;
  const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  stage.oncontextmenu = (event) => event.preventDefault();
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 5 : 1), -120, 120) / 400), pointOf(event));
  }, { passive: false });
  stage.onpointerdown = (event) => {
    pointers.set(event.pointerId, event);
    drag?.cancel();
    drag = pointers.size === 1 && event.button === 0 ? { ...begin(event), start: event, hasMoved: false } : null;
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const other = [...pointers.values()].find((one) => one !== last);
    pointers.set(event.pointerId, event);
    if (drag) {
      drag.hasMoved ||= apart(event, drag.start) > (event.pointerType === "mouse" ? 4 : 10);
      if (drag.hasMoved) drag.move(pointOf(event));
      return;
    }
    if (other) zoomBy(apart(event, other) / apart(last, other), pointOf(other));
    panBy((event.clientX - last.clientX) / pointers.size, (event.clientY - last.clientY) / pointers.size);
  };
  stage.onpointerup = stage.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (event.type === "pointercancel") drag?.cancel();
    else drag?.[drag.hasMoved ? "drop" : "click"]();
    drag = null;
  };
  new ResizeObserver(() => stage.clientWidth && lookAt()).observe(stage);
}
