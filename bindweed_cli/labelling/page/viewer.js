// A whole photo, with zoom and pan. Points are [x, y] in fractions of the photo.

import { $, SEEN_MS, clamp, loaded, pictureOf, read, tasks } from "./common.js";

const PADDING = 8, MOST_ZOOM = 24, SIDE = 2560, FULL_SIDE = 8192;
const stage = $("#stage"), opening = tasks(), pointers = new Map();
let zoom = 1, centre = [0.5, 0.5], gesture = null, seenTimer;

// A screen sets `onPress`, which returns what a click or a drag from there does. Any other drag pans.
export const view = { photo: null, width: 1, height: 1, onPress: () => ({}) };
export const isSeen = () => stage.classList.contains("seen");
export const isBare = () => stage.classList.contains("bare");
export const isPressed = () => pointers.size > 0;

export function reset() {
  opening();
  gesture?.cancel?.();
  [gesture, view.onPress] = [null, () => ({})];
  setBare(false);
}

export function leave() {
  clearTimeout(seenTimer);
  stage.classList.remove("seen");
}

// Show a photo as it is saved now. Resolves to false if another was asked for meanwhile.
export async function open(number) {
  const isCurrent = opening();
  if (number !== view.photo?.number) leave();
  const photo = await read(`photos/${number}`), isNew = photo.number !== view.photo?.number || !view.photo.size;
  const picture = isNew && photo.size && (await loaded(pictureOf(photo.number, SIDE)));
  if (!isCurrent()) return false;
  if (isNew && !picture) photo.size = null;
  view.photo = photo;
  if (picture) {
    $("#picture").replaceWith(Object.assign(picture, { id: "picture" }));
    $("#tint").width = 0;
  }
  $("#world").hidden = !photo.size;
  $("#photo-failure").hidden = Boolean(photo.size);
  $("#photo-failure p").textContent = photo.failure;
  $("#photo-name").textContent = photo.name;
  lookAt(isNew ? 1 : zoom);
  if (!isSeen()) {
    leave();
    seenTimer = setTimeout(() => stage.classList.add("seen"), SEEN_MS);
  }
  return true;
}

export function lookAt(newZoom = zoom, newCentre = centre) {
  const size = view.photo?.size, room = [stage.clientWidth, stage.clientHeight];
  if (!size || !room[0]) return;
  zoom = clamp(newZoom, 1, MOST_ZOOM);
  const scale = zoom * Math.min(...room.map((side, axis) => (side - 2 * PADDING) / size[axis]));
  const shown = size.map((side) => side * scale);
  centre = newCentre.map((at, axis) => {
    const margin = Math.min(0.5, (room[axis] / 2 - PADDING) / shown[axis]);
    return clamp(at, margin, 1 - margin);
  });
  const [left, top] = centre.map((at, axis) => room[axis] / 2 - at * shown[axis]);
  [view.width, view.height] = shown;
  Object.assign($("#world").style, { left: `${left}px`, top: `${top}px`, width: `${shown[0]}px`, height: `${shown[1]}px` });
  // All of the photo's pixels are fetched only once the zoom would show the smaller picture's.
  const full = pictureOf(view.photo.number, FULL_SIDE);
  if (Math.min(Math.max(...shown), Math.max(...size)) > SIDE && !$("#picture").src.endsWith(full)) $("#picture").src = full;
}

function zoomBy(factor, about = centre) {
  const done = clamp(zoom * factor, 1, MOST_ZOOM) / zoom;
  lookAt(zoom * done, centre.map((at, axis) => about[axis] + (at - about[axis]) / done));
}

export function keepInSight([x, y]) {
  const isFar = (at, middle, shown, room) => Math.abs(at - middle) * shown > 0.42 * room;
  if (isFar(x, centre[0], view.width, stage.clientWidth) || isFar(y, centre[1], view.height, stage.clientHeight)) lookAt(zoom, [x, y]);
}

export function pointOf({ clientX, clientY }) {
  const world = $("#world").getBoundingClientRect();
  return [(clientX - world.x) / world.width, (clientY - world.y) / world.height];
}

export function setBare(isOn) {
  $("#hide").ariaPressed = stage.classList.toggle("bare", isOn);
}

const KEYS = { "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5), f: () => lookAt(1), h: () => setBare(!isBare()) };

export function press(key) {
  KEYS[key]?.();
  return key in KEYS;
}

const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
stage.oncontextmenu = (event) => event.preventDefault();
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 5 : 1), -120, 120) / 400), pointOf(event));
}, { passive: false });
stage.onpointerdown = (event) => {
  pointers.set(event.pointerId, event);
  gesture?.cancel?.();
  const mayAct = pointers.size === 1 && event.button === 0 && isSeen() && view.photo.size;
  gesture = mayAct ? { ...view.onPress(event), start: event, hasMoved: false } : null;
  stage.setPointerCapture(event.pointerId);
};
stage.onpointermove = (event) => {
  const last = pointers.get(event.pointerId), other = [...pointers.values()].find((one) => one !== last);
  if (!last) return;
  pointers.set(event.pointerId, event);
  if (gesture) gesture.hasMoved ||= apart(event, gesture.start) > (event.pointerType === "mouse" ? 4 : 10);
  if (gesture && !gesture.hasMoved) return;
  if (gesture?.move) return gesture.move(pointOf(event));
  if (other) zoomBy(apart(event, other) / apart(last, other), pointOf(other));
  const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY].map((by) => by / pointers.size);
  lookAt(zoom, [centre[0] - right / view.width, centre[1] - down / view.height]);
};
stage.onpointerup = stage.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  const ended = gesture;
  gesture = null;
  ended?.[event.type === "pointercancel" ? "cancel" : ended.hasMoved ? "drop" : "click"]?.();
};
new ResizeObserver(() => lookAt()).observe(stage);
$("#zoom-in").onclick = () => press("+");
$("#zoom-out").onclick = () => press("-");
$("#hide").onclick = () => press("h");
