// The findings with their fixes, and the pinned runs.

import { createButton, createElement, formatInteger, getElement, replaceChildren, setText } from "./dom.js";
import { runAction, state, subscribe } from "./server.js";

function createFix({ label, settings, summary }, id) {
  if (!settings) return createElement("p", { className: "advice" }, `${label}.`);
  const button = createButton("outlined", label, () => runAction("apply_fix", { settings }), { id });
  button.append(createElement("small", {}, summary));
  return button;
}

function createFinding({ title, where, evidence, fixes }, index) {
  const heading = createElement("h3", {}, title, createElement("span", { className: "muted" }, where));
  const fixElements = fixes.map((fix, fixIndex) => createFix(fix, `fix-${index}-${fixIndex}`));
  return createElement("li", {}, heading, ...fixElements, createElement("p", { className: "evidence" }, evidence));
}

// The evidence changes as training goes on. If nothing else does, the buttons stay, so that a click is never lost.
let renderedKey = null;
function renderFindings() {
  const key = JSON.stringify(state.findings.map(({ title, where, fixes }) => [title, where, fixes]));
  if (key !== renderedKey) replaceChildren("findings", state.findings.map(createFinding), "play");
  renderedKey = key;
  const paragraphs = getElement("findings").querySelectorAll(".evidence");
  state.findings.forEach(({ evidence }, index) => (paragraphs[index].textContent = evidence));
  setText("finding-titles", state.findings.map(({ title }) => title).join(". "));
}

function renderVerdict() {
  const { error, step } = state.progress;
  const waitingText = step ? "No finding so far." : "Press play. Problems appear here as they arise, each with a fix.";
  setText("verdict", error ?? state.verdict ?? (state.findings?.length ? "" : waitingText));
  getElement("verdict").className = error ? "warning" : state.verdict?.startsWith("Healthy") ? "healthy" : "muted";
}

function createPin({ name, step, score, differences, query }, index) {
  const details = createElement("small", { className: "muted" }, differences || "the same settings");
  return createElement(
    "li",
    {},
    createElement("p", {}, createElement("b", {}, name), ` ${score} at step ${formatInteger(step)}`, details),
    createButton("link", "Restore", () => runAction("open_query", { query }), { id: `restore-${index}`, ariaLabel: `Restore ${name}` }),
    createButton("round", "×", () => runAction("unpin_run", { name }), { id: `unpin-${index}`, ariaLabel: `Unpin ${name}` }),
  );
}

function renderPins() {
  replaceChildren("pins", state.pins.map(createPin), "pin");
  getElement("pin-help").hidden = state.pins.length > 0;
}

getElement("pin").onclick = () => runAction("pin_run");
subscribe(["findings"], renderFindings);
subscribe(["findings", "verdict", "progress"], renderVerdict);
subscribe(["pins"], renderPins);
