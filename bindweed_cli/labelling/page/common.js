// What every screen shares: the server, the newest status, and small parts. Text only ever enters as text nodes.

export const NOT_A_PLANT = -1;
// Okabe and Ito's colours without their green. Boxes carry their class's number too.
const COLOURS = ["#56b4e9", "#ffa726", "#ee96cf", "#f0e442", "#ffffff", "#8f9bff", "#ff7a50"];

export const shared = { status: null, shownHash: null, hasLostAction: false, onStatus() {}, onFailure() {} };
export const $ = (selector) => document.querySelector(selector);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const nameOf = (classId) => (classId === NOT_A_PLANT ? "not a plant" : shared.status.names[classId]);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function coloured(node, classId) {
  node.style.setProperty("--colour", classId === NOT_A_PLANT ? "#a3abb2" : COLOURS[classId % COLOURS.length]);
  return node;
}

export function keyOf(classId, text = classId === NOT_A_PLANT ? "X" : classId + 1) {
  return coloured(element("kbd", { className: "key" }, text), classId);
}

export function boxOf([left, top, right, bottom], classId, isDraft) {
  const node = coloured(element("div", { className: isDraft ? "box draft" : "box" }), classId);
  node.style.inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
  node.classList.toggle("at-top", top < 0.02);
  return node;
}

// A new address is only followed a moment later. Until then, what was loading must not put the old one back.
export const isLeaving = () => location.hash !== shared.shownHash;

export function setFooter(hint, action) {
  $("#hint").textContent = hint;
  $("#accept").hidden = !action;
  $("#accept span").textContent = action ?? "";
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
let saving = Promise.resolve();
let unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export function send(path, body = null) {
  unsaved += 1;
  const sent = saving.then(async () => {
    const answer = await call(path, { method: "POST", body: JSON.stringify(body) });
    const hasOtherTabActed = answer.status.revision > shared.status.revision + 1;
    shared.onStatus(hasOtherTabActed ? { ...answer.status, revision: null } : answer.status);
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

export function save(answers, finish = null) {
  return send("answers", { answers, finish }).catch((error) => {
    shared.hasLostAction = true;
    shared.onFailure(`Your last action was not saved. ${error.message}`);
  });
}
