// The teacher's present guess, as a tint on the open photo and on a strip of its neighbours.

import { $, colourOf, element, pictureOf, shared, tasks } from "./common.js";
import { view } from "./viewer.js";

const STRIP = 6, FILL = 135, OUTLINE = 255;
const painting = tasks();

// A class map holds 0 for soil, and otherwise the class's number plus 1.
async function tintOf(number) {
  const response = await fetch(`photos/${number}/class-map`).catch(() => null);
  if (!response?.ok) return null;
  const map = await createImageBitmap(await response.blob(), { colorSpaceConversion: "none" }), { width, height } = map;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  const colours = shared.status.classes.map(({ id }) => {
    context.fillStyle = colourOf(id);
    context.fillRect(0, 0, 1, 1);
    return context.getImageData(0, 0, 1, 1).data;
  });
  context.drawImage(map, 0, 0);
  const values = context.getImageData(0, 0, width, height).data, tint = new ImageData(width, height), row = 4 * width;
  for (let at = 0; at < values.length; at += 4) {
    const value = values[at];
    if (!colours[value - 1]) continue;
    tint.data.set(colours[value - 1], at);
    const isInside = values[at - 4] === value && values[at + 4] === value && values[at - row] === value && values[at + row] === value;
    tint.data[at + 3] = isInside ? FILL : OUTLINE;
  }
  return tint;
}

function paint(canvas, tint) {
  Object.assign(canvas, { width: tint.width, height: tint.height });
  canvas.getContext("2d").putImageData(tint, 0, 0);
}

export function neighbours() {
  const { tinted } = shared.status, first = Math.max(0, tinted.indexOf(view.photo?.number));
  return tinted.slice(first - (first % STRIP)).slice(0, STRIP);
}

export async function paintTints(onChoose) {
  const isCurrent = painting(), numbers = neighbours(), open = view.photo?.number, old = [...$("#strip").children];
  const thumbnail = (number) => element("button", { value: number, ariaLabel: "Open this photo" }, element("img", { src: pictureOf(number, 480), alt: "" }), element("canvas"));
  const buttons = numbers.map((number) => old.find((one) => one.value === String(number)) ?? thumbnail(number));
  if (buttons.some((button, index) => button !== old[index])) $("#strip").replaceChildren(...buttons);
  for (const button of buttons) Object.assign(button, { ariaPressed: button.value === String(open), onclick: () => onChoose(Number(button.value)) });
  for (const number of numbers.toSorted((a, b) => (b === open) - (a === open))) {
    const tint = await tintOf(number);
    if (!tint || !isCurrent()) return;
    paint(buttons[numbers.indexOf(number)].lastChild, tint);
    if (number === view.photo.number) paint($("#tint"), tint);
  }
}
