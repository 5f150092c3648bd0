// A whole photo, with its boxes to add, change and delete.

import { $, NOT_A_PLANT, boxOf, clamp, element, isLeaving, keyOf, nameOf, plural, read, save, send, setFooter, shared } from "./common.js";
import { keepInSight, listen, lookAt, pointOf, viewport, zoomBy } from "./viewport.js";

const SIDE = 2048, FULL_SIDE = 8192, LEAST_PIXELS = 3, STEP_PIXELS = 4;
const STAGES = { done: "✓ Done", earlier: "Came labelled" };
let photo = null, wanted = null, chosen = null, crosshair = [0.5, 0.5], brush = 0, loads = 0, isLoading = false, isDragging = false;

const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const middle = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];
const holds = ([left, top, right, bottom], [x, y]) => left <= x && x <= right && top <= y && y <= bottom;
const pictureOf = (number, side) => `photos/${number}/whole/${side}`;
const go = (number) => (location.hash = `#photo/${clamp(number, 0, shared.status.photos - 1)}`);
const isReady = () => photo?.size && !isLoading;

export async function show(_, number = "next", place = null) {
  [wanted, isLoading] = [number, true];
  const load = ++loads, loaded = await read(`photos/${number}`), isSame = loaded.number === photo?.number;
  if (load !== loads || $("#photo").hidden || isLeaving()) return;
  [photo, wanted, isLoading] = [loaded, loaded.number, false];
  for (const plant of photo.boxes) plant.first_box = plant.box;
  $("#boxes").hidden = false;
  shared.shownHash = `#photo/${photo.number}`;
  history.replaceState(null, "", shared.shownHash);
  chosen = photo.boxes.find((one) => isSame && one.id === chosen?.id) ?? null;
  if (!isSame && photo.size) {
    Object.assign($("#picture"), { className: "loading", src: pictureOf(photo.number, SIDE) });
    $("#crosshair").hidden = true;
  }
  if (photo.size) lookAt(isSame ? undefined : 1, undefined, photo.size);
  if (place && photo.size) {
    const box = place.split(",").map(Number);
    chosen = photo.boxes.find((one) => String(one.box) === String(box)) ?? null;
    lookAt(Math.min(4, 0.3 / Math.sqrt(area(box))), middle(box));
    if (!chosen) moveCrosshair(middle(box));
  }
  paint();
  if (photo.next !== null) element("img", { fetchPriority: "low", src: pictureOf(photo.next, SIDE) });
}

function paint() {
  $("#world").hidden = !photo.size;
  $("#photo-failure").hidden = !photo.failure;
  $("#photo-failure p").textContent = photo.failure;
  $("#photo-number").value = photo.number + 1;
  $("#photo-count").textContent = shared.status.photos.toLocaleString("en");
  $("#photo-name").textContent = photo.name;
  $("#photo-stage").textContent = STAGES[photo.stage] ?? (photo.is_held_out ? "Held out, to score the model" : "");
  $("#photo-stage").className = `badge ${photo.stage}`;
  $("#boxes").replaceChildren(...photo.boxes.map(drawn));
  document.querySelectorAll("#classes button").forEach((button, index) => (button.ariaPressed = index === brush));
  const drafts = photo.boxes.filter((one) => one.is_draft).length;
  let action = drafts ? `Accept ${plural(drafts, "draft")} and finish` : "Finish photo";
  if (photo.stage === "done") action = "Next photo";
  setFooter(`Click a missed ${nameOf(brush)}, or drag a box`, photo.failure ? "Next photo" : action);
  $("#reopen").hidden = photo.stage !== "done";
}

function drawn(plant) {
  const node = boxOf(plant.box, plant.class_id, plant.is_draft);
  const tag = plant === chosen ? nameOf(plant.class_id) : plant.class_id + 1;
  node.append(keyOf(plant.class_id, plant.is_draft ? `${tag}?` : tag));
  if (plant === chosen) {
    node.classList.add("chosen");
    for (const sides of ["01", "12", "23", "03"]) node.appendChild(element("div", { className: "handle" })).dataset.sides = sides;
  }
  return node;
}

function keep(plant) {
  save([{ ...plant, photo: photo.number }]);
  plant.is_draft = false;
  paint();
}

function add(box) {
  chosen = { id: crypto.randomUUID(), box, class_id: brush, is_draft: false };
  photo.boxes.push(chosen);
  return chosen;
}

function remove(plant) {
  photo.boxes = photo.boxes.filter((one) => one !== plant);
  chosen = null;
}

async function boxPlantAt(point) {
  const { number } = photo, { box } = await read(`photos/${number}/plant-at/${point}`);
  if (photo.number === number) keep(add(box));
}

// Put a box inside the photo, with its sides in order and room between them.
function tidy([x1, y1, x2, y2]) {
  const [across, down] = [[x1, x2, viewport.width], [y1, y2, viewport.height]].map(([from, to, pixels]) => {
    const least = LEAST_PIXELS / pixels, start = clamp(Math.min(from, to), 0, 1 - least);
    return [start, clamp(Math.max(from, to), start + least, 1)];
  });
  return [across[0], down[0], across[1], down[1]];
}

function shifted(box, offset, sides = "0123") {
  const isWhole = sides.length === 4;
  const allowed = offset.map((by, axis) => (isWhole ? clamp(by, -box[axis], 1 - box[axis + 2]) : by));
  return tidy(box.map((side, index) => side + (sides.includes(index) ? allowed[index % 2] : 0)));
}

function begin(event) {
  const start = pointOf(event), isOnChosen = event.target.closest(".chosen"), sides = event.target.dataset.sides;
  const before = isOnChosen ? chosen.box : null;
  let plant = isOnChosen ? chosen : null;
  const ending = (action) => () => {
    isDragging = false;
    action();
    paint();
  };
  isDragging = true;
  $("#crosshair").hidden = true;
  return {
    move(point) {
      if (!isReady()) return;
      if (before) plant.box = shifted(before, [point[0] - start[0], point[1] - start[1]], sides);
      else (plant ??= add(null)).box = tidy([...start, ...point]);
      paint();
    },
    drop: ending(() => plant && keep(plant)),
    cancel: ending(() => (before ? (plant.box = before) : remove(plant))),
    click: ending(() => {
      chosen = photo.boxes.filter((one) => holds(one.box, start)).sort((a, b) => area(a.box) - area(b.box))[0] ?? null;
      if (!chosen && isReady() && holds([0, 0, 1, 1], start)) boxPlantAt(start);
    }),
  };
}

export function name(classId) {
  if (!isReady()) return;
  const plant = chosen;
  if (classId !== NOT_A_PLANT) brush = classId;
  if (!plant) return void paint();
  plant.class_id = classId;
  if (classId === NOT_A_PLANT) remove(plant);
  keep(plant);
}

export function accept() {
  if (!photo || isLoading) return;
  if (photo.stage !== "done" && !photo.failure) {
    const drafts = photo.boxes.filter((one) => one.is_draft);
    save(drafts.map((one) => ({ ...one, photo: photo.number, is_default: true })), photo.number);
    for (const one of drafts) one.is_draft = false;
    photo.stage = "done";
    paint();
  }
  isLoading = true;
  location.hash = photo.next === null ? "#model" : `#photo/${photo.next}`;
}

function moveCrosshair(point) {
  crosshair = point.map((at) => clamp(at, 0, 1));
  Object.assign($("#crosshair").style, { left: `${100 * crosshair[0]}%`, top: `${100 * crosshair[1]}%` });
  $("#crosshair").hidden = false;
  keepInSight(crosshair);
}

function nudge([right, down], isShifted) {
  const offset = [(right * STEP_PIXELS) / viewport.width, (down * STEP_PIXELS) / viewport.height];
  if (!chosen) return moveCrosshair(crosshair.map((at, axis) => at + offset[axis] * (isShifted ? 16 : 4)));
  chosen.box = shifted(chosen.box, offset, isShifted ? "23" : undefined);
  keepInSight(middle(chosen.box));
  return keep(chosen);
}

function chooseNext(step) {
  const inOrder = [...photo.boxes].sort((a, b) => a.box[0] - b.box[0]), index = inOrder.indexOf(chosen);
  chosen = inOrder.at(index < 0 ? Math.min(step, 0) : (index + step) % inOrder.length) ?? null;
  if (chosen) keepInSight(middle(chosen.box));
}

const focus = () => (chosen ? middle(chosen.box) : crosshair);
const KEYS = {
  ArrowLeft: (isShifted) => nudge([-1, 0], isShifted),
  ArrowRight: (isShifted) => nudge([1, 0], isShifted),
  ArrowUp: (isShifted) => nudge([0, -1], isShifted),
  ArrowDown: (isShifted) => nudge([0, 1], isShifted),
  Escape: () => (chosen = null),
  ",": () => chooseNext(-1),
  ".": () => chooseNext(1),
  "+": () => zoomBy(1.5, focus()),
  "=": () => zoomBy(1.5, focus()),
  "-": () => zoomBy(1 / 1.5, focus()),
  b: () => ($("#crosshair").hidden ? moveCrosshair(crosshair) : boxPlantAt(crosshair)),
  f: () => lookAt(1),
  h: () => ($("#boxes").hidden = !$("#boxes").hidden),
};

export function press(key, isShifted) {
  const turn = { "[": -1, PageUp: -1, "]": 1, PageDown: 1 }[key];
  if (turn && photo) go(photo.number + turn);
  else if (KEYS[key] && isReady()) {
    KEYS[key](isShifted);
    paint();
  } else return false;
  return true;
}

export const travelled = (changes) => show("photo", changes.photos.includes(photo.number) ? photo.number : changes.photos[0] ?? photo.number);
export const tick = (isStale) => isStale && photo && !isDragging && show("photo", wanted);

// The whole photo is fetched only once the zoom shows the smaller one's pixels.
viewport.onChange = () => {
  const shown = Math.max(viewport.width, viewport.height), full = photo?.size && pictureOf(photo.number, FULL_SIDE);
  if (full && shown > SIDE && Math.max(...photo.size) > SIDE && !$("#picture").src.endsWith(full)) $("#picture").src = full;
};
listen(begin);
$("#picture").onload = () => ($("#picture").className = "");
$("#previous").onclick = () => press("[");
$("#next").onclick = () => press("]");
$("#zoom-in").onclick = () => press("+");
$("#zoom-out").onclick = () => press("-");
$("#zoom-fit").onclick = () => press("f");
$("#reopen").onclick = () => send("reopen", photo.number).then(() => show("photo", photo.number));
$("#photo-number").onchange = ({ target }) => {
  go(Math.round(target.value) - 1);
  target.blur();
};
