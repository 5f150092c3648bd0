// The blind check's result, and the fast model with its score and the next commands.

import { askClasses, knowsCrop } from "./classes.js";
import { $, SOIL, copyOf, element, markOf, nameOf, pictureOf, plural, read, send, shared, sum } from "./common.js";

const percent = (share) => `${Math.round(100 * share)}%`;
let shownModel = "", shownExamples = "";

function train() {
  if (!knowsCrop()) return askClasses();
  shared.go("#model");
  return send("train");
}

export async function showBlindCheck() {
  const { shares, verdict } = await read("blind-check");
  const classIds = [...shared.status.classes.map((one) => one.id), ...(shares[SOIL] ? [SOIL] : [])];
  $("#shares").replaceChildren(...classIds.map((classId) => shareRow(classId, shares[classId] ?? {})));
  for (const advice of document.querySelectorAll("[data-verdict]")) advice.hidden = advice.dataset.verdict !== verdict;
}

function shareRow(classId, { right, asked, low, high }) {
  const row = copyOf("#blind template", classId), share = right / asked;
  const [name, detail, figure, track] = row.querySelectorAll(".spring, .dim, strong, .track");
  name.textContent = nameOf(classId);
  detail.textContent = asked ? `${right} of ${asked} · ${percent(low)} to ${percent(high)}` : "no spot yet";
  if (asked) {
    figure.textContent = percent(share);
    track.append(markOf([low, 0, high, 1], "range", classId), markOf([share, 0.5, share, 0.5], "dot", classId));
  }
  return row;
}

async function showModel() {
  const state = await read("model"), { training, points, finished } = shared.status, { classes, score } = state;
  const labels = [sum(points) && plural(sum(points), "answer"), finished && plural(finished, "finished photo")].filter(Boolean).join(" and ");
  Object.assign($("#trained"), { hidden: training === null, value: training ?? 0 });
  const seen = JSON.stringify([state, labels, training === null]);
  if (seen === shownModel) return;
  shownModel = seen;
  let words = labels ? `It will learn from your ${labels}. That takes a few minutes.` : "First name some leaves, or finish some photos with boxes.";
  if (classes) words = `It is in ${state.folder}, and has learned from your ${labels}.`;
  if (classes && state.is_outdated) words = `It is in ${state.folder}. Your labels have changed since it was trained.`;
  $("#model-state").textContent = training === null ? words : "It is training. You can go on labelling.";
  Object.assign($("#train"), { hidden: training !== null, disabled: !labels, textContent: classes ? "Train again" : "Make the fast model" });
  $("#train").classList.toggle("primary", !classes || state.is_outdated);
  $("#commands").hidden = $("#scoring").hidden = !classes;
  $("#count-command").textContent = state.commands.count;
  $("#train-command").textContent = state.commands.train;
  $("#score").textContent = score.map50 === null ? "" : `${score.map50.toFixed(2)} mAP50`;
  const aps = score.class_aps.map((ap, row) => `${classes[row]?.name} ${ap?.toFixed(2) ?? "not seen"}`);
  $("#class-scores").textContent = aps.join(" · ");
  $("#score-note").textContent = scoreNote(score);
  Object.assign($("#finish-more"), { href: `#boxes/${state.to_finish}`, hidden: state.to_finish === null });
  $("#examples-title").hidden = !state.examples.length;
  if (shownExamples !== (shownExamples = `${state.learned} ${state.examples}`)) $("#examples").replaceChildren(...state.examples.map(example));
}

function scoreNote({ photos, plants, left_out: leftOut, map50 }) {
  const left = leftOut ? ` Left out ${plural(leftOut, "photo")} of ground that the model has learned.` : "";
  if (map50 === null) return `Not measured: that takes boxes on held-out photos. The blind check grades only the tint.${left}`;
  return `On ${plural(plants, "plant")} in ${plural(photos, "held-out photo")}.${photos < 5 ? " That is few, so the score is rough." : ""}${left}`;
}

function example(number) {
  const figure = element("figure", {}, element("img", { src: pictureOf(number, 800), alt: "" }));
  const draw = ({ boxes }) => figure.append(...boxes.map((one) => markOf(one.box, "box", one.class_id)));
  read(`photos/${number}/found`).then(draw, () => figure.remove());
  return figure;
}

export const model = { show: showModel, update: showModel };

for (const button of document.querySelectorAll(".train")) button.onclick = train;
for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    await navigator.clipboard.writeText(button.previousSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
