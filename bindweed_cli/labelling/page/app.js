// The frame around the screens: the status, the keys, and undo.
// A screen has show(place, change), update(hasChanged), name(classId) and press(key, isShifted).

import * as boxes from "./boxes.js";
import { askClasses, knowsCrop } from "./classes.js";
import { $, SOIL, SEEN_MS, ServerError, plural, read, send, shared } from "./common.js";
import * as questions from "./questions.js";
import { model } from "./results.js";
import * as viewer from "./viewer.js";

const SCREENS = { labels: questions, leaves: questions, blind: questions, boxes, model };
const POLL_MS = 600, FAILURE_MS = 12000, TOAST_MS = 4000;
const BY_PLACE = { BracketLeft: "[", BracketRight: "]", Comma: ",", Period: "." };
let failure = "", unreachable = "", failureTimer, toastTimer;

function go(address, change) {
  const [wanted, place] = address.slice(1).split("/");
  shared.screen = Object.hasOwn(SCREENS, wanted) ? wanted : shared.status.came_labelled ? "labels" : "leaves";
  if (location.hash !== address) history.pushState(null, "", address);
  $("main").className = shared.screen;
  $("main").hidden = false;
  for (const node of document.querySelectorAll("[data-on]")) node.hidden = !node.dataset.on.includes(shared.screen);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${shared.screen}` ? "page" : null;
  viewer.reset();
  return SCREENS[shared.screen].show(place, change);
}
shared.go = go;

function showProblems() {
  const problems = unreachable ? [failure.includes(unreachable) ? failure : unreachable] : [failure, ...shared.status.problems];
  $("main").inert = Boolean(unreachable);
  $("#problem").textContent = problems.filter(Boolean).join("\n");
  $("#problem").hidden = !$("#problem").textContent;
}

shared.onStatus = (status) => {
  const hasChanged = status.revision !== shared.status?.revision;
  shared.status = status;
  $("#labels-tab").hidden = !status.came_labelled;
  $("#training").textContent = status.training === null ? "" : `${Math.floor(100 * status.training)}%`;
  $("#left-out").hidden = !status.left_out.length;
  $("#left-out summary").textContent = `${plural(status.left_out.length, "photo")} left out`;
  $("#left-out p").textContent = status.left_out.join("\n");
  Object.assign($("#undo"), { disabled: !status.undo, title: `Undo ${status.undo ?? ""}` });
  Object.assign($("#redo"), { disabled: !status.redo, title: `Redo ${status.redo ?? ""}` });
  document.title = `${status.folder} · bindweed label`;
  showProblems();
  SCREENS[shared.screen]?.update(hasChanged);
};

async function poll() {
  try {
    const status = await read("status");
    unreachable = "";
    shared.onStatus(status);
    if (!shared.screen) {
      go(location.hash);
      if (!knowsCrop()) askClasses();
    }
  } catch (error) {
    unreachable = error.message;
    showProblems();
  }
  setTimeout(poll, POLL_MS);
}

// Go to where the step was taken, so that no label changes out of sight.
async function undoOrRedo(way) {
  const { title, change } = await send(way);
  if (!title) return;
  Object.assign($("#toast"), { hidden: false, textContent: `${way === "undo" ? "Undid" : "Redid"} ${title}.` });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
  if (!change) return;
  if (change.point) go("#leaves", change);
  else if (change.check) go("#blind");
  else if (change.box && shared.screen === "labels" && way === "undo") go("#labels", change);
  else go(`#boxes/${change.photo}`, change);
}

function press(event) {
  // A keyboard without Latin letters, or whose digits need Shift, goes by the key's place.
  const byPlace = BY_PLACE[event.code] ?? event.code.replace("Key", "");
  const key = (/^[ -~]+$/.test(event.key) ? event.key : byPlace).toLowerCase();
  const named = shared.status.classes[/^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1] - 1], screen = SCREENS[shared.screen];
  if (event.repeat && !/^arrow|^[-+=]$/.test(key)) return key !== "tab";  // a held key must not answer what is not seen
  if (key === "z" || key === "y") undoOrRedo(key === "y" || event.shiftKey ? "redo" : "undo");
  else if (event.ctrlKey || event.metaKey || event.altKey || (key === "enter" && event.target.matches("a, button, summary"))) return false;
  else if (key === "?") $("#keys").showModal();
  else if (screen === model) return false;
  else if (named) screen.name(named.id);
  else if (["x", "delete", "backspace"].includes(key)) screen.name(SOIL);
  else return screen.press(key, event.shiftKey) || viewer.press(key);
  return true;
}

$("#undo").onclick = () => undoOrRedo("undo");
$("#redo").onclick = () => undoOrRedo("redo");
$("#show-keys").onclick = () => $("#keys").showModal();
$("#close-keys").onclick = () => $("#keys").close();
$("#previous").onclick = () => SCREENS[shared.screen].press("[");
$("#next").onclick = () => SCREENS[shared.screen].press("]");
addEventListener("keydown", (event) => {
  const isCovered = !shared.screen || unreachable || $("dialog[open], body.uncovered");
  if (!isCovered && !event.target.matches("input") && press(event)) event.preventDefault();
});
// What lay behind a dialog has not been seen yet.
addEventListener("close", () => {
  document.body.className = "uncovered";
  setTimeout(() => (document.body.className = ""), SEEN_MS);
}, { capture: true });
// What is clicked does not take the focus, so that Enter never presses it again.
addEventListener("mousedown", (event) => event.target.closest(":is(header, main) :is(a, button)") && event.preventDefault());
addEventListener("hashchange", () => shared.screen && go(location.hash));
addEventListener("unhandledrejection", (event) => {
  failure = event.reason.message;
  showProblems();
  clearTimeout(failureTimer);
  failureTimer = setTimeout(() => (failure = ""), FAILURE_MS);
  if (event.reason instanceof ServerError) event.preventDefault();
});
poll();
