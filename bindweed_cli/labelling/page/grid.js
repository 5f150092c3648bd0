// Close-ups of plants, grouped by the guess at their class.

import { $, NOT_A_PLANT, boxOf, clamp, coloured, element, keyOf, nameOf, plural, read, save, setFooter, shared } from "./common.js";

const TILE = 140, GAP = 10, HEADING = 40, MARGINS = 32;  // as in style.css
const PRELOAD_AGAIN_MS = 700;
let kind, plants = [], current = null, isLoading = false, loads = 0;

const closeUp = (plant) => `photos/${plant.photo}/close-up/${plant.box}`;
const groupOf = (plant) => `${plant.is_draft} ${plant.class_id}`;
const groupsOf = (some) => [...new Set(some.map(groupOf))].map((key) => some.filter((one) => groupOf(one) === key));
const unanswered = (some) => some.filter((plant) => plant.answer === null);
const placeOf = (plant) => `#photo/${plant.photo}/${plant.box}`;

export async function show(newKind = kind) {
  kind = newKind;
  isLoading = true;
  const load = ++loads;
  const width = $("#grid").clientWidth - MARGINS + GAP, height = $("#grid").clientHeight;
  const columns = Math.max(2, Math.floor(width / (TILE + GAP))), pitch = width / columns;
  const query = `plants/${kind}?count=${2 * columns * Math.ceil(height / pitch)}`, page = await read(query);
  if (load !== loads || $("#grid").hidden) return;
  // Enter accepts the whole page, so the page holds only what is in sight.
  const heightOf = (some) => groupsOf(some).reduce((sum, group) => sum + HEADING - GAP + pitch * Math.ceil(group.length / columns), GAP);
  const fitting = [];
  for (const plant of page.plants) {
    if (!fitting.length || heightOf([...fitting, plant]) <= height) fitting.push({ ...plant, answer: null });
  }
  const groups = groupsOf(fitting).sort((a, b) => rank(a[0]) - rank(b[0]));
  plants = groups.flat();
  $("#groups").style.setProperty("--columns", columns);
  $("#groups").replaceChildren(...groups.flatMap((group) => [heading(group), element("div", { className: "tiles" }, ...group.map(tile))]));
  choose(plants[0]);
  showEmpty(page.is_drafting);
  const waiting = `${plural(page.open, kind === "check" ? "likely mistake" : "draft")}. Point, and press a key to correct one`;
  setFooter(plants.length ? waiting : "", plants.length ? "Accept page" : null);
  isLoading = false;
  preload(page, query, load);
}

// For the next page. One at a time, so that actions always find a free connection.
async function preload(page, query, load) {
  const isWanted = () => load === loads && !$("#grid").hidden;
  for (const plant of page.plants) {
    if (!isWanted()) return;
    await new Promise((done) => element("img", { onload: done, onerror: done, src: closeUp(plant) }));
  }
  // While drafts still arrive, the next page can change.
  if (page.is_drafting) setTimeout(async () => isWanted() && preload(await read(query), query, load), PRELOAD_AGAIN_MS);
}

const rank = (plant) => (plant.class_id === NOT_A_PLANT ? 2e4 : plant.class_id) + (plant.is_draft ? 0 : 1e4);

function heading(group) {
  const { class_id: classId, is_draft: isDraft } = group[0];
  let note = kind === "check" ? "these have no label yet" : "the model’s guess";
  if (classId === NOT_A_PLANT) note = "or only part of one, the model guesses";
  if (!isDraft) note = "labelled so, but in doubt";
  const others = [...shared.status.names.keys()].slice(0, 9).concat(NOT_A_PLANT).filter((other) => other !== classId);
  const buttons = others.map((other) => {
    const title = `Call this whole group ${nameOf(other)}`;
    return element("button", { title, ariaLabel: title, tabIndex: -1, onclick: () => answer(unanswered(group), other) }, keyOf(other));
  });
  const dim = (text, more = "") => element("span", { className: `dim ${more}` }, text);
  return element("h3", {}, keyOf(classId), nameOf(classId), dim(note, "spring"), dim("All are"), ...buttons);
}

function tile(plant) {
  plant.node = element("div", {
    onpointermove: (event) => event.pointerType === "mouse" && (event.movementX || event.movementY) && choose(plant),
    onclick: () => choose(plant),
    ondblclick: () => (location.hash = placeOf(plant)),
  });
  plant.picture = element("img", { src: closeUp(plant), alt: "", draggable: false });
  paint(plant);
  return plant.node;
}

function paint(plant) {
  const [left, top, right, bottom] = plant.window, isAnswered = plant.answer !== null, classId = plant.answer ?? plant.class_id;
  const inWindow = plant.box.map((side, index) => (index % 2 ? (side - top) / (bottom - top) : (side - left) / (right - left)));
  const parts = [plant.picture, boxOf(inWindow, classId, plant.is_draft && !isAnswered)];
  if (isAnswered) parts.push(element("span", { className: "tag" }, `✓ ${nameOf(classId)}`));
  else if (plant.looks_like !== null) parts.push(element("span", { className: "tag" }, `${nameOf(plant.looks_like)}?`));
  parts.push(element("a", { href: placeOf(plant), title: "Open it in its photo (O)", tabIndex: -1 }, "Photo ↗"));
  coloured(plant.node, classId).replaceChildren(...parts);
  plant.node.className = "tile";
  plant.node.classList.toggle("answered", isAnswered);
  plant.node.classList.toggle("rejected", plant.answer === NOT_A_PLANT);
  plant.node.classList.toggle("current", plant === current);
}

function showEmpty(isDrafting) {
  const texts = {
    check: ["No likely mistakes", "More may turn up as the model learns."],
    name: ["Every draft has an answer", "Add the plants that were missed. New drafts come here as the model learns."],
    busy: ["Looking for plants…", "The first close-ups take a few seconds."],
  }[isDrafting ? "busy" : kind];
  $("#grid-empty").hidden = plants.length > 0;
  [$("#grid-empty h2").textContent, $("#grid-empty p").textContent] = texts;
  $("#grid-empty a").hidden = isDrafting;
}

function choose(plant) {
  current?.node.classList.remove("current");
  current = plant;
  current?.node.classList.add("current");
}

function answerOf({ photo, id, box, is_draft }, classId, isDefault) {
  return { photo, id, box, is_draft, class_id: classId, is_default: isDefault };
}

export function name(classId, isForGroup) {
  if (current) answer(isForGroup ? unanswered(plants).filter((one) => groupOf(one) === groupOf(current)) : [current], classId);
}

function answer(named, classId) {
  if (isLoading) return;
  for (const plant of named) {
    plant.answer = classId;
    paint(plant);
  }
  save(named.map((plant) => answerOf(plant, classId, false)));
  choose(unanswered(plants.slice(plants.indexOf(current)))[0] ?? current);
}

export function accept() {
  if (isLoading || !plants.length) return undefined;
  const rest = unanswered(plants);
  save(rest.map((plant) => answerOf(plant, plant.class_id, true)));
  for (const plant of rest) {
    plant.answer = plant.class_id;
    paint(plant);
  }
  return show();
}

// The nearest tile in the row above or below, since groups leave gaps.
function neighbour(down) {
  const { x, y } = current.node.getBoundingClientRect();
  const distance = (plant) => {
    const other = plant.node.getBoundingClientRect(), along = (other.y - y) * down;
    return along > 1 ? 100 * along + Math.abs(other.x - x) : Infinity;
  };
  return plants.reduce((best, plant) => (distance(plant) < distance(best) ? plant : best), current);
}

export function press(key) {
  if (!current) return false;
  const along = { ArrowLeft: -1, ArrowRight: 1 }[key], down = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (along) choose(plants[clamp(plants.indexOf(current) + along, 0, plants.length - 1)]);
  else if (down) choose(neighbour(down));
  else if (key === "o") location.hash = placeOf(current);
  else return false;
  return true;
}

export function travelled(changes) {
  const onPage = changes.plants.map((change) => plants.find((one) => one.photo === change.photo && one.id === change.id));
  if (!onPage.length || onPage.includes(undefined)) return show();
  onPage.forEach((plant, index) => {
    plant.answer = changes.plants[index].class_id;
    paint(plant);
  });
  return choose(plants.find((plant) => onPage.includes(plant)));
}

// A page never changes under the user's hands, unless it is empty or another tab has acted.
export const tick = (isStale) => (isStale || !plants.length) && shared.status.names.length && show();
