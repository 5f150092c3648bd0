// The frame around the screens: the status, the keys, and the class names.

import { $, NOT_A_PLANT, ServerError, coloured, element, keyOf, nameOf, read, send, shared } from "./common.js";
import * as grid from "./grid.js";
import * as model from "./model.js";
import * as photo from "./photo.js";

const SCREENS = { check: [grid, "grid"], name: [grid, "grid"], photo: [photo, "photo"], model: [model, "model"] };
const POLL_MS = 700, FAILURE_MS = 12000;
let screen = grid, failure = "", failureTimer, unreachable = "";

function route() {
  shared.shownHash = location.hash;
  const [wanted, ...rest] = location.hash.slice(1).split("/");
  const first = shared.status.earlier ? "check" : "name", tab = Object.hasOwn(SCREENS, wanted) ? wanted : first;
  screen = SCREENS[tab][0];
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== SCREENS[tab][1];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  for (const button of $("#classes").children) button.ariaPressed = null;
  $("footer").hidden = screen === model || !shared.status.names.length;
  document.activeElement.blur();
  if (shared.status.names.length) return screen.show(tab, ...rest);
  return askNames();
}

function showProblems() {
  const saved = shared.hasLostAction ? "What you did after it stopped was not saved." : "All your work is saved.";
  const problems = unreachable ? [`${unreachable} ${saved}`] : [failure, ...shared.status.problems];
  $("main").inert = $("footer").inert = Boolean(unreachable);
  $("#problem").textContent = problems.filter(Boolean).join("\n");
  $("#problem").hidden = !$("#problem").textContent;
}

shared.onFailure = (message) => {
  failure = message;
  showProblems();
  clearTimeout(failureTimer);
  failureTimer = setTimeout(() => (failure = ""), FAILURE_MS);
  shared.status.revision = null;  // so that the next poll shows what is really saved
};

shared.onStatus = (status) => {
  const hasNewNames = JSON.stringify(status.names) !== JSON.stringify(shared.status?.names);
  shared.status = status;
  if (hasNewNames) $("#classes").replaceChildren(...[...status.names.keys(), NOT_A_PLANT].map(classButton));
  status.counts.forEach((count, classId) => ($("#classes").children[classId].lastChild.textContent = count || ""));
  const state = [`${status.done.toLocaleString("en")} of ${status.photos.toLocaleString("en")} done`];
  if (status.unreadable) state.push(`${status.unreadable} unreadable`);
  if (status.map !== null) state.unshift(`mAP50 ${status.map.toFixed(2)}`);
  if (status.training !== null) state.unshift("Learning");
  $("#state span").textContent = state.join(" · ");
  Object.assign($("#training"), { hidden: status.training === null, value: status.training ?? 0 });
  $("#check-tab").hidden = !status.earlier;
  Object.assign($("#undo"), { disabled: !status.undo, title: `Undo ${status.undo ?? ""}` });
  Object.assign($("#redo"), { disabled: !status.redo, title: `Redo ${status.redo ?? ""}` });
  document.title = `${status.folder} · bindweed label`;
  showProblems();
};

function classButton(classId) {
  const properties = { onclick: (event) => screen.name(classId, event.shiftKey) };
  return coloured(element("button", properties, keyOf(classId), nameOf(classId), element("span", { className: "dim" })), classId);
}

async function poll() {
  try {
    const status = await read("status"), before = shared.status;
    [unreachable, shared.hasLostAction] = ["", false];
    shared.onStatus(status);
    if (!before || before.names.length !== status.names.length) await route();
    else await screen.tick(status.revision !== before.revision);
  } catch (error) {
    unreachable = error.message;
    showProblems();
  }
  setTimeout(poll, POLL_MS);
}

async function travel(way) {
  const changes = await send(way);
  return changes.photos.length ? screen.travelled(changes) : route();
}

function addNameField(name = "") {
  const classId = $("#name-fields").children.length, placeholder = ["sugar beet", "bindweed"][classId] ?? "another weed";
  const input = element("input", { value: name, placeholder: `such as ${placeholder}`, ariaLabel: `Class ${classId + 1}` });
  $("#name-fields").append(element("label", { className: "row" }, keyOf(classId), input));
  return input;
}

function askNames() {
  const { names, suggested_names: suggested } = shared.status;
  $("#name-fields").replaceChildren();
  $("#naming-problem").textContent = "";
  [names, suggested, ["", ""]].find((some) => some.length).forEach((name) => addNameField(name));
  $("#cancel-naming").hidden = !names.length;
  const samples = [0, 1, 2].slice(0, shared.status.photos).map((number) => `photos/${number}/whole/480`);
  $("#samples").replaceChildren(...samples.map((src) => element("img", { src, alt: "" })));
  $("#naming").showModal();
}

$("#naming form").onsubmit = async (event) => {
  event.preventDefault();
  const typed = [...document.querySelectorAll("#name-fields input")].map((input) => input.value.trim());
  const names = shared.status.names.length ? typed.slice(0, typed.findLastIndex(Boolean) + 1) : typed.filter(Boolean);
  try {
    if (!names.length) throw new Error("Name at least one class.");
    await send("names", names);
    $("#naming").close();
    await route();
  } catch (error) {
    $("#naming-problem").textContent = error.message;
  }
};
$("#naming").onclose = () => shared.status.names.length || askNames();
$("#add-class").onclick = () => addNameField().focus();
$("#cancel-naming").onclick = () => $("#naming").close();
$("#edit-classes").onclick = askNames;
$("#show-keys").onclick = () => $("#keys").showModal();
$("#close-keys").onclick = () => $("#keys").close();
$("#undo").onclick = () => travel("undo");
$("#redo").onclick = () => travel("redo");
$("#accept").onclick = () => screen.accept();

function press(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const digit = /^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1];  // by place, for keyboards whose digits need Shift
  const tab = { c: shared.status.earlier && "check", n: "name", p: "photo", m: "model" }[key];
  if (key === "z" || key === "y") travel(key === "y" || event.shiftKey ? "redo" : "undo");
  else if (event.ctrlKey || event.metaKey || event.altKey) return false;
  else if (key === "?") $("#keys").showModal();
  else if (tab) location.hash = tab;
  else if (screen === model) return false;
  else if (digit && digit <= shared.status.names.length) screen.name(digit - 1, event.shiftKey);
  else if (["x", "Delete", "Backspace"].includes(key)) screen.name(NOT_A_PLANT, event.shiftKey);
  else if (key === "Enter" && event.target.matches("a, button")) return false;
  else if (key === "Enter") event.repeat || screen.accept();  // a held key must not accept pages unseen
  else return screen.press(key, event.shiftKey);
  return true;
}

addEventListener("keydown", (event) => {
  if (shared.status && !unreachable && !$("dialog[open]") && !event.target.matches("input") && press(event)) event.preventDefault();
});
// A clicked button does not take the focus, so that Enter still accepts.
addEventListener("mousedown", (event) => event.target.closest("header, footer, .bar button, h3 button") && event.preventDefault());
addEventListener("hashchange", route);
addEventListener("unhandledrejection", (event) => {
  shared.onFailure(event.reason.message);
  if (event.reason instanceof ServerError) event.preventDefault();
});
poll();
