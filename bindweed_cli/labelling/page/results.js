// The blind check's result, and the fast model with its score and the next commands.

import { askClasses, knowsCrop } from "./classes.js";
import { $, coloured, element, keyOf, markOf, nameOf, pictureOf, plural, read, send, shared, sum, SOIL } from "./common.js";

const TRAIN = ["Make the fast model", train], TEACH = ["Name more leaves", () => shared.go("#leaves")], DRAW = ["Draw boxes", () => shared.go("#boxes")];
const VERDICTS = {
  unknown: ["Too early to say", "Answer at least 20 spots. A rare class needs more, since few spots fall on it."],
  good: ["You can stop", "At least four in five spots of every class are named right.", TRAIN, TEACH],
  "teach more": ["Not good enough yet", "Name more leaves, and click those that are tinted wrongly. Your blind answers will still count.", TEACH, DRAW],
  "draw boxes": ["Naming leaves is not enough here", "Many answers have not taught it to tell these plants apart. Box every plant in about ten photos. The fast model learns from those too.", DRAW, TRAIN],
  "too rare": ["A class is too rare to check", "Too few random spots fall on it to say. Boxed photos can teach it, and measure it.", DRAW, TRAIN],
};
const percent = (share) => `${Math.round(100 * share)}%`;
let shownVerdict = "", shownModel = "", shownExamples = "";

function train() {
  if (!knowsCrop()) return askClasses();
  shared.go("#model");
  return send("train");
}

export async function showBlindCheck() {
  const { shares, verdict } = await read("blind-check"), [title, words, ...actions] = VERDICTS[verdict];
  const classIds = [...shared.status.classes.map((one) => one.id), ...(shares[SOIL] ? [SOIL] : [])];
  $("#shares").replaceChildren(...classIds.map((classId) => shareRow(classId, shares[classId])));
  if (verdict === shownVerdict) return;
  $("#verdict").dataset.verdict = shownVerdict = verdict;
  $("#verdict h2").textContent = title;
  $("#verdict p").textContent = words;
  $("#verdict .row").replaceChildren(...actions.map(([text, onclick], index) => element("button", { onclick, className: index ? "" : "primary" }, text)));
}

function shareRow(classId, share) {
  const track = element("div", { className: "track" });
  if (share) track.append(markOf([share.low, 0, share.high, 1], "range", classId), markOf([share.right / share.asked, 0.5, share.right / share.asked, 0.5], "dot", classId));
  const detail = share ? `${share.right} of ${share.asked} · ${percent(share.low)} to ${percent(share.high)}` : "no spot yet";
  const figure = element("strong", {}, share ? percent(share.right / share.asked) : "");
  const words = element("p", { className: "row" }, coloured(element("span", { className: "swatch" }), classId), element("span", { className: "spring" }, nameOf(classId)), element("span", { className: "dim" }, detail), figure);
  return element("div", {}, words, track);
}

async function showModel() {
  const state = await read("model"), { training, points, finished } = shared.status, { classes, score } = state;
  const labels = [sum(points) && plural(sum(points), "answer"), finished && plural(finished, "finished photo")].filter(Boolean).join(" and ");
  Object.assign($("#trained"), { hidden: training === null, value: training ?? 0 });
  const seen = JSON.stringify([state, labels, training === null]);
  if (seen === shownModel) return;
  shownModel = seen;
  let words = labels ? `It will learn from your ${labels}. That takes a minute or two.` : "First name some leaves, or finish some photos with boxes.";
  if (classes) words = `It is in ${state.folder}. ${state.is_outdated ? "Your labels have changed since it was trained." : `It has learned from your ${labels}.`}`;
  $("#model-state").textContent = training === null ? words : "It is training. You can go on labelling.";
  Object.assign($("#train"), { hidden: training !== null, disabled: !labels, textContent: classes ? "Train again" : "Make the fast model", className: classes && !state.is_outdated ? "" : "primary" });
  $("#commands").hidden = $("#scoring").hidden = !classes;
  $("#count-command").textContent = state.commands.count;
  $("#train-command").textContent = state.commands.train;
  $("#score").textContent = score.map50 === null ? "" : `${score.map50.toFixed(2)} mAP50`;
  const classScore = (ap, row) => element("p", { className: "row" }, keyOf(classes[row].id), element("span", { className: "spring" }, classes[row].name), ap?.toFixed(2) ?? "none to score");
  $("#class-scores").replaceChildren(...score.class_aps.slice(0, classes?.length).map(classScore));
  $("#score-note").textContent = scoreNote(score);
  Object.assign($("#finish-more"), { href: `#boxes/${state.to_finish}`, hidden: state.to_finish === null });
  $("#examples-title").hidden = !state.examples.length;
  if (shownExamples !== (shownExamples = `${state.learned} ${state.examples}`)) $("#examples").replaceChildren(...state.examples.map(example));
}

function scoreNote({ photos, plants, left_out: leftOut, map50 }) {
  const left = leftOut ? ` Left out ${plural(leftOut, "photo")} of ground that the model has learned.` : "";
  if (map50 === null) return `Not measured. The blind check grades the tint, which this model learns from. To score the model itself, box some held-out photos.${left}`;
  return `On ${plural(plants, "plant")} in ${plural(photos, "held-out photo")}.${photos < 5 ? " That is few, so the score is rough." : ""}${left}`;
}

function example(number) {
  const figure = element("figure", {}, element("img", { src: pictureOf(number, 800), alt: "" }));
  read(`photos/${number}/found`).then(({ boxes }) => figure.append(...boxes.map((one) => markOf(one.box, "box", one.class_id))), () => figure.remove());
  return figure;
}

export const model = { show: showModel, update: showModel };

$("#train").onclick = train;
for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    await navigator.clipboard.writeText(button.previousSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
