// What every screen shares: the server, the newest status, and small parts. Text only ever enters as text nodes.

export const SOIL = -1, UNSURE = -2;
// What has been in view for less than this has not been seen, so the second half of a double tap changes nothing.
export const SEEN_MS = 350;
// None is a leaf's green or the soil's brown, and the first ones stay apart for colour-blind eyes.
const COLOURS = ["#38a8ff", "#ff4fa8", "#ffe03d", "#ff8a1f", "#ffffff", "#a583ff", "#3ff0e0", "#ff3b30", "#ffc4b0"];

export const shared = { status: null, screen: "", onStatus() {}, go() {} };
export const $ = (selector) => document.querySelector(selector);
export const plural = (count, noun, nouns = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : nouns}`;
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);
export const middle = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];
export const pictureOf = (number, side = 2560) => `photos/${number}/picture/${side}`;
export const colourOf = (classId) => (classId < 0 ? "#a3abb2" : COLOURS[classId] ?? `hsl(${(classId * 137.5) % 360} 90% 70%)`);
export const nameOf = (classId) => shared.status.classes.find((one) => one.id === classId)?.name ?? "not a plant";

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function coloured(node, classId) {
  node.style.setProperty("--colour", colourOf(classId));
  return node;
}

export const copyOf = (template, classId) => coloured($(template).content.firstElementChild.cloneNode(true), classId);

export function keyOf(classId) {
  const number = shared.status.classes.findIndex((one) => one.id === classId) + 1;
  return coloured(element("kbd", { className: "key" }, { [SOIL]: "X", [UNSURE]: "S" }[classId] ?? (number || "")), classId);
}

// A box, or a ring or dot if its corners are the same.
export function markOf([left, top, right, bottom], className, classId = SOIL) {
  const node = coloured(element("div", { className }), classId);
  node.style.inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
  return node;
}

export function setPrompt(title, note) {
  $("#prompt h1").textContent = title;
  $("#prompt p").textContent = note;
}

// Each row is a class id, its words and its count.
export function setButtons(rows, onclick) {
  const buttons = rows.map(([classId, words, count]) => {
    const parts = [keyOf(classId), element("span", { className: "spring" }, words), element("span", { className: "dim" }, count || "")];
    return coloured(element("button", { value: classId, onclick: () => onclick(classId) }, ...parts), classId);
  });
  // Buttons that stay the same stay in place, so that a press which has begun on one is not lost.
  const old = [...$("#classes").children], texts = (some) => some.map((one) => one.value + one.textContent).join();
  if (texts(old) !== texts(buttons)) $("#classes").replaceChildren(...buttons);
  else old.forEach((button, index) => (button.onclick = buttons[index].onclick));
}

export async function loaded(src) {
  const image = element("img", { src, alt: "", draggable: false });
  return image.decode().then(() => image, () => null);
}

// Of the tasks that one such function has begun, only the last is current, and only on the screen where it began.
export function tasks() {
  let last = 0;
  return () => {
    const own = ++last, { screen } = shared;
    return () => own === last && screen === shared.screen;
  };
}

// No fault of the page's: the server has stopped, or has refused.
export class ServerError extends Error {}

async function call(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new ServerError("bindweed has stopped. To carry on, run the same command and open the address that it prints.");
  }
  const answer = await response.json().catch(() => ({ error: "bindweed could not do that. Its terminal may say why." }));
  if (!response.ok) throw new ServerError(answer.error);
  return answer;
}

// Actions reach the server one at a time and in order, and readings wait for them.
let saving = Promise.resolve(), unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export function send(path, body = null) {
  unsaved += 1;
  const sent = saving.then(async () => {
    const answer = await call(path, { method: "POST", body: JSON.stringify(body) }).catch((error) => {
      shared.status.revision = null;  // so that the next status shows what is really saved
      throw path === "change" ? new ServerError(`Your last action was not saved. ${error.message}`) : error;
    });
    shared.onStatus(answer.status);
    return answer;
  });
  saving = sent.catch(() => {}).then(() => (unsaved -= 1));
  return sent;
}

export async function read(path) {
  let last, answer;
  while (last !== saving) {  // again, if the user acted meanwhile
    last = saving;
    await last;
    answer = await call(path);
  }
  return answer;
}
