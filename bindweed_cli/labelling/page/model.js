// The model: its score, whether more labels help, and what to run next.

import { $, boxOf, element, keyOf, nameOf, plural, read, shared } from "./common.js";

const TRENDS = {
  rising: "Yes. The score is still rising.",
  level: "Not lately. Photos of other ground, light or growth stages may help more.",
  unknown: "Too early to tell. That takes five finished held-out photos, and models from fewer and from more plants.",
};
let shown = "";

export async function show() {
  const model = await read("model"), { status } = shared;
  const held = status.is_copying ? "is being filled with" : "holds";
  const holdings = `${model.out} ${held} ${plural(status.done + status.earlier, "labelled photo")}`;
  $("#holdings").textContent = model.learnt
    ? `${holdings}, and a model that learnt from ${plural(model.learnt.plants, "plant")} in ${plural(model.learnt.photos, "photo")}.`
    : `${holdings}. A photo joins them when you finish it.`;
  $("#score-note").textContent = scoreNote(model);
  if (JSON.stringify([model, status.names]) === shown) return;
  shown = JSON.stringify([model, status.names]);
  $("#score").replaceChildren(...(model.curve.length ? [model.curve.at(-1)[1].toFixed(2), element("span", { className: "dim" }, " mAP50")] : ["No score yet"]));
  $("#class-scores").replaceChildren(...model.class_aps.map(classScore));
  Object.assign($("#finish-more"), { href: `#photo/${model.to_finish}`, hidden: model.to_finish === null });
  $("#trend").textContent = TRENDS[model.trend];
  $("#curve").replaceChildren(...model.curve.map(column));
  $("#curve").hidden = $("#curve-note").hidden = model.curve.length < 2;
  $("#commands").hidden = !model.learnt;
  $("#count-command").textContent = model.commands.count;
  $("#train-command").textContent = model.commands.train;
  $("#unseen-title").hidden = !model.unseen.length;
  $("#unseen").replaceChildren(...model.unseen.map(picture));
}

function scoreNote(model) {
  if (!model.learnt) {
    const isTraining = shared.status.training !== null;
    return isTraining ? "The first model is training. Carry on labelling." : `Training starts when a few photos, with ${model.least_plants} plants or more, have no drafts left.`;
  }
  const left = model.overlapping ? ` Left out ${plural(model.overlapping, "photo")} of ground that the model trained on.` : "";
  if (!model.curve.length) return `The score comes from finished photos that are held out of training.${left}`;
  const rough = model.photos < 5 ? " That is few, so the score is rough." : "";
  return `${plural(model.plants, "plant")} in ${plural(model.photos, "finished photo")}.${rough}${left}`;
}

function classScore(ap, classId) {
  const name = element("span", { className: "spring" }, nameOf(classId));
  return element("li", {}, keyOf(classId), name, ap?.toFixed(2) ?? element("span", { className: "dim" }, "none to score"));
}

function column([plants, score]) {
  const bar = element("div", { className: "column" });
  bar.style.height = `${2 + 120 * score}px`;
  return element("div", {}, score.toFixed(2), bar, element("span", { className: "dim" }, plants.toLocaleString("en")));
}

function picture({ number, name, size: [width, height], boxes }) {
  const image = element("img", { src: `photos/${number}/whole/800`, alt: name });
  image.style.aspectRatio = `${width} / ${height}`;
  const drawn = boxes.map(({ box, class_id: classId }) => {
    const node = boxOf(box, classId, false);
    node.append(keyOf(classId));
    return node;
  });
  return element("a", { href: `#photo/${number}`, title: name }, image, ...drawn);
}

export const tick = show, travelled = show;

for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    await navigator.clipboard.writeText(button.previousSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
