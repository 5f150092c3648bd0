// The three screens that ask about one marked plant: to teach, to check blind, and to check a set's labels.
// An answer goes to the close-up that is in view, and nowhere else.

import { $, SEEN_MS, SOIL, UNSURE, clamp, loaded, markOf, middle, nameOf, pictureOf, plural, read, send, setButtons, setPrompt, shared, sum, tasks } from "./common.js";
import { showBlindCheck } from "./results.js";
import { neighbours, paintTints } from "./tint.js";
import * as viewer from "./viewer.js";

const GOALS = { leaves: 40, blind: 20 }, NEAR_PIXELS = 12;
const { view } = viewer, asking = tasks(), closeUp = $("#close-up");
let question = null, isAsking = false, isWaiting = false, reach = 0.25, seenTimer, tinted = "";

export function show(_, change) {
  const { screen, status } = shared;
  $("#crop").replaceChildren();
  closeUp.classList.remove("asking");
  $("#no-question").hidden = true;
  setPrompt(screen === "labels" ? "Check the labels" : "What is under the dot?", "");
  if (screen === "leaves") view.onPress = (event) => ({ click: () => pickAt(viewer.pointOf(event)) });
  showCounts();
  if (screen === "blind") showBlindCheck();
  if (change) viewer.lookAt(1);
  if (screen === "leaves") openTinted(change?.photo ?? status.tinted.find((one) => one === view.photo?.number) ?? status.tinted[0] ?? 0);
  return change?.point ? pick(change.photo, change.point) : ask(change?.box?.id);
}

export function update(hasChanged) {
  const { screen, status } = shared;
  showCounts();
  if (!question && !isAsking && (isWaiting || hasChanged)) ask();
  if (screen === "blind" && hasChanged) showBlindCheck();
  if (screen !== "leaves" || !view.photo || !viewer.isSeen()) return;
  if (hasChanged || tinted !== `${status.revision} ${neighbours()}`) {
    openTinted(status.tinted.includes(view.photo.number) ? view.photo.number : status.tinted[0] ?? view.photo.number);
  }
}

function showCounts() {
  const { screen, status } = shared, counts = screen === "leaves" ? status.points : {};
  const others = [[SOIL, "Not a plant"], [UNSURE, screen === "labels" ? "Leave as it is" : "Can’t tell"]];
  setButtons([...status.classes.map(({ id, name }) => [id, name, counts[id]]), ...others], name);
  if (screen === "labels") return void ($("#tally").textContent = question ? `${question.open} to look at` : "");
  const answers = screen === "leaves" ? sum(status.points) : status.checks, goal = GOALS[screen];
  $("#goal").value = answers / goal;
  $("#tally").textContent = answers < goal ? `${answers} of ${goal} answers` : plural(answers, "answer");
  $("#onward").classList.toggle("primary", answers >= goal);
}

function withdraw() {
  clearTimeout(seenTimer);
  closeUp.classList.remove("seen");
  [question, isAsking] = [null, true];
  return asking();
}

async function ask(id) {
  const isCurrent = withdraw();
  isWaiting = true;  // so that a failure is tried again
  try {
    const asked = await read(`questions/${shared.screen}${id ? `?id=${encodeURIComponent(id)}` : ""}`);
    if (!isCurrent()) return;
    isWaiting = asked.is_waiting;
    if (!asked.question) return explain(asked.problem);
    if (shared.screen === "blind" && !$("#crop").firstChild) showBlindCheck();
    await pose(asked.question, isCurrent, SEEN_MS);
  } finally {
    if (isCurrent()) isAsking = false;
  }
}

function explain(problem) {
  const { screen, status } = shared, reading = status.to_tint ? `${status.tinted.length} of ${status.to_tint}` : "";
  const waiting = reading || screen === "labels" ? `Looking at your photos… ${reading}` : "Getting ready… The first time, this downloads 88 MB.";
  const none = screen === "labels" ? "No more likely mistakes were found. A model that is trained on this set may find others." : "No more leaves were found to ask about.";
  $("#no-question p").textContent = problem ? `${problem} You can still draw boxes.` : isWaiting ? waiting : none;
  $("#no-question").hidden = false;
  $("#no-question a").hidden = isWaiting;
  $("#open-photo").removeAttribute("href");
  $("#crop").replaceChildren();
  closeUp.classList.remove("asking");
  setPrompt(problem ? "Leaves cannot be named" : $("#prompt h1").textContent, "");
  if (screen === "labels" && !view.photo) viewer.open(0);
  drawMarks();
}

async function pose(asked, isCurrent, delay) {
  const [picture] = await Promise.all([loaded(pictureOf(asked.photo)), shared.screen === "labels" && viewer.open(asked.photo)]);
  if (!isCurrent()) return;
  question = asked;
  $("#crop").replaceChildren(...(picture ? [picture, markOf(asked.box, asked.id ? "box asked" : "ring")] : []));
  $("#no-question").hidden = Boolean(picture);
  $("#no-question p").textContent = "This photo cannot be read now. Press S to go on.";
  $("#open-photo").href = `#boxes/${asked.photo}`;
  closeUp.classList.add("asking");
  setPrompt(...promptOf(asked));
  frame();
  drawMarks();
  showCounts();
  seenTimer = setTimeout(() => closeUp.classList.add("seen"), delay);
}

function promptOf({ id, class_id: classId, looks_like: looksLike, isPicked }) {
  if (isPicked) return ["What did you click?", "Name it to correct the tint."];
  if (!id) return ["What is under the dot?", shared.screen === "blind" ? "The guess is hidden." : "Or click a wrongly tinted leaf."];
  if (classId === SOIL) return ["What is in the box?", "It has no label."];
  return ["What is in the box?", `Its label is ${nameOf(classId)}, but the model says ${nameOf(looksLike)}.`];
}

// Put the mark in the middle of the close-up, with room around it.
function frame(factor = 1) {
  const picture = $("#crop img");
  if (!picture || !question) return;
  reach = clamp(reach * factor, 0.04, 1);
  const size = [picture.naturalWidth, picture.naturalHeight], { box } = question;
  const side = Math.max(reach * Math.max(...size), ...size.map((pixels, axis) => 1.4 * pixels * (box[axis + 2] - box[axis])));
  const [width, height] = size.map((pixels) => `${(100 * pixels) / side}cqmin`);
  Object.assign($("#crop").style, { width, height, translate: middle(box).map((at) => `${-100 * at}%`).join(" ") });
}

export async function name(classId) {
  if (!question || !closeUp.classList.contains("seen") || (!$("#crop img") && classId !== UNSURE)) return;
  const { photo, id, box, class_id: was, isPicked } = question, spot = { x: box[0], y: box[1], class_id: classId };
  if (isPicked && classId === UNSURE) return ask();
  const change = { leaves: { point: spot }, blind: { check: spot }, labels: { box: { id, box, class_id: classId === UNSURE ? was : classId } } };
  const isCurrent = withdraw();
  await send("change", { photo, ...change[shared.screen] }).finally(() => isCurrent() && ask());
}

// A click near an earlier answer asks that one again.
function pickAt([x, y]) {
  if (Math.min(x, y) < 0 || Math.max(x, y) >= 1 || !shared.status.tinted.includes(view.photo.number)) return;
  const near = view.photo.points.find((one) => Math.hypot((one.x - x) * view.width, (one.y - y) * view.height) < NEAR_PIXELS);
  pick(view.photo.number, near ?? { x, y });
}

async function pick(photo, { x, y }) {
  const isCurrent = withdraw();
  await pose({ photo, box: [x, y, x, y], isPicked: true }, isCurrent, 0);
  if (isCurrent()) isAsking = false;
}

async function openTinted(number) {
  if (!(await viewer.open(number))) return;
  tinted = `${shared.status.revision} ${neighbours()}`;
  drawMarks();
  await paintTints(openTinted);
}

function drawMarks() {
  if (!view.photo || shared.screen === "blind") return;
  const dots = view.photo.points.map(({ x, y, class_id: classId }) => markOf([x, y, x, y], "dot", classId));
  const marks = shared.screen === "leaves" ? dots : view.photo.boxes.map((one) => markOf(one.box, "box", one.class_id));
  if (question?.photo === view.photo.number) marks.push(markOf(question.box, question.id ? "box asked" : "ring"));
  $("#marks").replaceChildren(...marks);
}

export function press(key) {
  const { tinted: numbers } = shared.status, turn = { "[": -1, "]": 1 }[key];
  if (key === "s") name(UNSURE);
  else if (key === "escape" && question?.isPicked) ask();
  else if (turn && shared.screen === "leaves" && numbers.length) openTinted(numbers.at((numbers.indexOf(view.photo?.number) + turn) % numbers.length));
  else return false;
  return true;
}

$("#wider").onclick = () => frame(1.6);
$("#closer").onclick = () => frame(1 / 1.6);
