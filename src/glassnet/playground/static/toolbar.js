// Play, pause, step and reset, and the progress and scores.

import { createElement, formatInteger, getElement, setText, showError } from "./dom.js";
import { runAction, state, subscribe } from "./server.js";

const STATUS_LABELS = { replaying: "catching up" };

export const hasEnded = () => ["finished", "diverged", "failed"].includes(state.progress?.status);
const isPlaying = () => state.isPlaying && !hasEnded();

function renderProgress() {
  if (!state.progress) return;
  const { status, step, stepCount, scores, error, hasFrame } = state.progress;
  Object.assign(getElement("play"), { ariaPressed: isPlaying(), ariaLabel: hasEnded() ? "Train again" : "Play" });
  getElement("advance").disabled = hasEnded();
  Object.assign(getElement("progress"), { max: stepCount, value: step });
  setText("step-count", formatInteger(step));
  setText("step-total", `of ${formatInteger(stepCount)}`);
  const isPreparing = !hasFrame && !hasEnded(); // the charts still show the previous network
  document.body.classList.toggle("preparing", isPreparing);
  setText("status", STATUS_LABELS[status] ?? (isPreparing ? "preparing…" : status));
  getElement("status").className = status;
  if (status === "failed") showError(error);
  const createScore = ([label, value]) =>
    createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value));
  getElement("scores").replaceChildren(...Object.entries(scores).map(createScore));
}

subscribe(["progress", "isPlaying"], renderProgress);
subscribe(["activity"], () => setText("activity", state.activity ?? ""));
getElement("play").onclick = () => runAction("set_playing", () => ({ is_playing: !isPlaying() }));
getElement("advance").onclick = () => runAction("advance_step");
getElement("reset").onclick = () => runAction("reset");
