// The dialog that names the classes, and asks which of them are crop.

import { $, copyOf, element, pictureOf, plural, send, shared } from "./common.js";

let unusedId = 0;
const rows = () => [...$("#class-rows").children];

export const knowsCrop = () => shared.status.classes.length > 0 && shared.status.classes.every((one) => one.is_crop !== null);

function addRow({ id = unusedId++, name = "", is_crop: isCrop = false }) {
  const labels = (shared.status.points[id] ?? 0) + (shared.status.boxes[id] ?? 0), number = rows().length + 1;
  const row = copyOf("#naming template", id), [input, crop, weed, remove] = row.querySelectorAll("input, button");
  const placeholder = isCrop ? "Your crop, such as sugar beet" : "A weed, or just “weed”";
  Object.assign(input, { value: name, placeholder, ariaLabel: `Class ${number}`, required: Boolean(name) });
  Object.assign(crop, { name: `class-${id}`, checked: isCrop === true });
  Object.assign(weed, { name: `class-${id}`, checked: isCrop === false });
  remove.ariaLabel = `Remove class ${number}`;
  remove.onclick = () => {
    if (labels) $("#naming-problem").textContent = `Saving removes ${name} with its ${plural(labels, "label")}. Undo brings them back.`;
    row.remove();
  };
  // Enter moves on to the next name. Only in the last does it save.
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || !row.nextSibling) return;
    event.preventDefault();
    row.nextSibling.querySelector("input").focus();
  };
  row.dataset.id = id;
  $("#class-rows").append(row);
  return input;
}

export function askClasses() {
  const { classes, photos } = shared.status;
  unusedId = shared.status.unused_id;
  $("#class-rows").replaceChildren();
  (classes.length ? classes : [{ is_crop: true }, { is_crop: false }]).forEach((one) => addRow(one));
  $("#naming-problem").textContent = classes.length && !knowsCrop() ? "Say which of these are crop. The model will remember." : "";
  $("#cancel-naming").hidden = !classes.length;
  $("#save-classes").textContent = knowsCrop() ? "Save" : "Start";
  const sample = (number) => element("img", { src: pictureOf(number, 480), alt: "", onerror: ({ target }) => target.remove() });
  $("#samples").replaceChildren(...[0, 1, 2].slice(0, photos).map(sample));
  $("#naming").showModal();
}

$("#naming form").onsubmit = async (event) => {
  event.preventDefault();
  const classes = rows().map((row) => {
    const [input, crop] = row.querySelectorAll("input");
    return { id: Number(row.dataset.id), name: input.value.trim(), is_crop: crop.checked };
  });
  const named = classes.filter((one) => one.name);
  try {
    if (named.length < Math.min(classes.length, 2) || !named.length) throw new Error("Give each class a name, or remove it.");
    await send("classes", named);
    $("#naming").close();
  } catch (error) {
    $("#naming-problem").textContent = error.message;
  }
};
$("#naming").onclose = () => shared.status.classes.length || askClasses();
$("#add-class").onclick = () => addRow({}).focus();
$("#cancel-naming").onclick = () => $("#naming").close();
$("#edit-classes").onclick = askClasses;
