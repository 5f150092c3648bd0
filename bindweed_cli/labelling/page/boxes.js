// Drawing boxes on whole photos. Only a box that the user has selected can be changed, and a new one is not selected.

import { $, SOIL, clamp, element, keyOf, loaded, markOf, middle, nameOf, pictureOf, read, send, setButtons, setPrompt, shared } from "./common.js";
import * as viewer from "./viewer.js";

const LEAST_PIXELS = 4, STEP_PIXELS = 4, USUAL_SIDE = 0.05, DOUBLE_TAP_MS = 400;
const STAGES = { done: "✓ Finished", earlier: "Came labelled" };
const { view } = viewer;
let selected = null, flashed = null, crosshair = null, brush = null, wanted = "next", lastClick = -Infinity, isStale = false;

const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const holds = ([left, top, right, bottom], [x, y], [dx, dy] = [0, 0]) => left - dx <= x && x <= right + dx && top - dy <= y && y <= bottom + dy;
const selectedBox = () => view.photo.boxes.find((one) => one.id === selected);
const go = (number) => shared.go(`#boxes/${clamp(number, 0, shared.status.photos - 1)}`);

export async function show(place, change) {
  wanted = /^\d+$/.test(place) && place < shared.status.photos ? Number(place) : "next";
  [selected, crosshair, flashed] = [null, null, change?.box?.box];
  view.onPress = begin;
  viewer.leave();
  $("#marks").replaceChildren();
  showButtons();
  await reload();
  if (change) viewer.lookAt(1);
}

async function reload() {
  if (!(await viewer.open(wanted))) return;
  if (wanted === "next") history.replaceState(null, "", `#boxes/${(wanted = view.photo.number)}`);
  paint();
  flashed = null;
  if (view.photo.next !== null) loaded(pictureOf(view.photo.next));  // so that the server has it ready
}

export function update(hasChanged) {
  showButtons();
  isStale ||= hasChanged;
  if (!isStale || viewer.isPressed()) return;
  isStale = false;
  reload();
}

function showButtons() {
  const { classes, boxes, finished, photos } = shared.status, box = view.photo && selectedBox();
  if (!classes.some((one) => one.id === brush)) brush = classes[0]?.id;
  setButtons([...classes.map(({ id, name }) => [id, name, boxes[id]]), [SOIL, "Delete the box"]], name);
  for (const button of $("#classes").children) button.ariaPressed = Number(button.value) === (box?.class_id ?? brush);
  $("#classes").lastChild.disabled = !box;
  if (box) setPrompt("A box is selected", "Drag it or a corner. A class renames it.");
  else setPrompt("Box every plant", `Drag a box, or click a plant, to label it ${nameOf(brush)}. A plant with no box is learned as soil.`);
  $("#tally").textContent = `${finished.toLocaleString("en")} of ${photos.toLocaleString("en")} finished`;
}

function paint(...others) {
  const { photo } = view, marks = [...photo.boxes.map(drawn), ...others];
  if (flashed) marks.push(markOf(flashed, "box flash"));
  if (crosshair) marks.push(markOf([...crosshair, ...crosshair], "ring"));
  $("#marks").replaceChildren(...marks);
  if (document.activeElement !== $("#photo-number")) $("#photo-number").value = photo.number + 1;
  $("#photo-count").textContent = shared.status.photos.toLocaleString("en");
  $("#photo-stage").textContent = STAGES[photo.stage] ?? (photo.is_held_out ? "Held out" : "");
  $("#reopen").hidden = photo.stage !== "done";
  const claim = photo.boxes.length ? "Finish photo" : "Finish as bare soil";
  $("#finish span").textContent = photo.stage === "done" || !photo.size ? "Next photo" : claim;
  showButtons();
}

function drawn({ id, box, class_id: classId }) {
  const node = markOf(box, id === selected ? "box selected" : "box", classId);
  node.append(keyOf(classId));
  for (const sides of id === selected ? ["01", "12", "23", "03"] : []) node.appendChild(element("div", { className: "handle" })).dataset.sides = sides;
  return node;
}

function save(label) {
  const { photo } = view, others = photo.boxes.filter((one) => one.id !== label.id);
  photo.boxes = label.class_id === SOIL ? others : [...others, label];
  paint();
  return send("change", { photo: photo.number, box: label });
}

const add = (box, classId = brush) => save({ id: crypto.randomUUID(), box, class_id: classId });

async function boxPlantAt(point, otherwise = null) {
  const { number } = view.photo, classId = brush, { box } = await read(`photos/${number}/plant-at/[${point}]`);
  if (shared.screen === "boxes" && wanted === number && (box ?? otherwise)) add(box ?? otherwise, classId);
}

// Put a box inside the photo with its sides in order, or give null if too little of it is left.
function tidy(corners) {
  const [x1, y1, x2, y2] = corners.map((side) => clamp(side, 0, 1));
  const isTooSmall = Math.min(Math.abs(x2 - x1) * view.width, Math.abs(y2 - y1) * view.height) < LEAST_PIXELS;
  return isTooSmall ? null : [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

function shifted(box, offset, sides = "0123") {
  const allowed = offset.map((by, axis) => (sides.length === 4 ? clamp(by, -box[axis], 1 - box[axis + 2]) : by));
  return tidy(box.map((side, index) => side + (sides.includes(index) ? allowed[index % 2] : 0)));
}

function begin(event) {
  if (viewer.isBare()) return { click: () => viewer.setBare(false) };
  const start = viewer.pointOf(event), target = document.elementFromPoint(event.clientX, event.clientY);
  const held = target.closest(".selected") && selectedBox(), { sides } = target.dataset;
  let box = null;
  [crosshair, selected] = [null, selectedBox()?.id];
  return {
    move(point) {
      box = held ? shifted(held.box, [point[0] - start[0], point[1] - start[1]], sides) : tidy([...start, ...point]);
      if (!held) selected = null;
      paint(...(box ? [markOf(box, "box asked", held?.class_id ?? brush)] : []));
    },
    drop: () => (!box ? paint() : held ? save({ ...held, box }) : add(box)),
    cancel: () => paint(),
    click() {
      const isSecondTap = event.timeStamp - lastClick < DOUBLE_TAP_MS, before = selected;
      lastClick = event.timeStamp;
      if (isSecondTap) return;
      const reach = [view.width, view.height].map((pixels) => (event.pointerType === "mouse" ? 0 : 8) / pixels);
      const under = view.photo.boxes.filter((one) => holds(one.box, start, reach)).sort((a, b) => area(a.box) - area(b.box));
      selected = under[under.findIndex((one) => one.id === before) + 1]?.id ?? null;  // the next one out, or none
      paint();
      if (!before && !under.length && holds([0, 0, 1, 1], start)) boxPlantAt(start);
    },
  };
}

// A key changes a box only while it is in view.
function visibleBox() {
  const box = viewer.isSeen() && selectedBox();
  if (box) viewer.keepInSight(middle(box.box));
  viewer.setBare(false);
  return box;
}

export function name(classId) {
  const box = visibleBox();
  selected = null;
  if (classId !== SOIL) brush = classId;
  if (box && box.class_id !== classId) save({ ...box, class_id: classId });
  else if (view.photo?.number === wanted) paint();
}

function finish() {
  const { photo } = view;
  if (!viewer.isSeen()) return;
  if (viewer.isBare()) return viewer.setBare(false);
  if (photo.stage !== "done" && photo.size) send("change", { photo: photo.number, stage: "done" });
  if (photo.next === null) shared.go("#model");
  else go(photo.next);
}

function nudge(direction, isShifted) {
  const box = visibleBox(), offset = [view.width, view.height].map((pixels, axis) => (direction[axis] * STEP_PIXELS) / pixels);
  if (box) return save({ ...box, box: shifted(box.box, offset, isShifted ? "23" : undefined) ?? box.box });
  crosshair = (crosshair ?? [0.5, 0.5]).map((at, axis) => clamp(at + offset[axis] * (isShifted ? 16 : 4), 0, 1));
  viewer.keepInSight(crosshair);
}

function selectNext(step) {
  const inOrder = view.photo.boxes.toSorted((a, b) => a.box[0] - b.box[0]), index = inOrder.indexOf(selectedBox());
  selected = inOrder.at(index < 0 ? Math.min(step, 0) : (index + step) % inOrder.length)?.id;
  visibleBox();
}

function boxAtCrosshair() {
  if (!crosshair || viewer.isBare()) return nudge([0, 0]);
  boxPlantAt(crosshair, tidy([-1, 1].flatMap((side) => crosshair.map((at) => at + (side * USUAL_SIDE) / 2))));
}

const KEYS = {
  arrowleft: (isShifted) => nudge([-1, 0], isShifted),
  arrowright: (isShifted) => nudge([1, 0], isShifted),
  arrowup: (isShifted) => nudge([0, -1], isShifted),
  arrowdown: (isShifted) => nudge([0, 1], isShifted),
  escape: () => (selected = crosshair = null),
  ",": () => selectNext(-1),
  ".": () => selectNext(1),
  b: () => selectedBox() || boxAtCrosshair(),
};

export function press(key, isShifted) {
  const turn = { "[": -1, pageup: -1, "]": 1, pagedown: 1 }[key];
  if (turn && wanted !== "next") go(wanted + turn);
  else if (key === "enter") finish();
  else if (KEYS[key] && viewer.isSeen() && view.photo.size) {
    KEYS[key](isShifted);
    paint();
  } else return false;
  return true;
}

$("#finish").onclick = finish;
$("#reopen").onclick = () => viewer.isSeen() && send("change", { photo: view.photo.number, stage: "new" });
$("#photo-number").onchange = ({ target }) => {
  target.blur();
  go(Math.round(target.value) - 1);
};
