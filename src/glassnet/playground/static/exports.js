// "Take it away": Python, a run directory, ONNX, and the URL that holds the configuration.

import { createElement, getElement, setText, showError } from "./dom.js";
import { runAction, state, subscribe } from "./server.js";

let rejectedQuery = null;

async function copyText(text, statusId, message) {
  try {
    await navigator.clipboard.writeText(text);
    setText(statusId, message);
  } catch {
    setText(statusId, "Copying is blocked in this browser");
  }
}

async function showProgram() {
  const result = await runAction("format_program");
  if (!result) return;
  setText("program", result.program);
  setText("copy-python", "Copy");
  getElement("python-dialog").showModal();
}

async function saveRun() {
  const result = await runAction("save_run");
  setText("export-status", result ? `Saved with its report in ${result.path}` : "");
}

async function downloadOnnx() {
  const response = await fetch("model.onnx");
  if (response.headers.get("Content-Type") === "application/json") return showError((await response.json()).error);
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download: "model.onnx" }).click();
  URL.revokeObjectURL(href);
}

const writeUrl = () => history.replaceState(null, "", `#${state.query}`);

// The server already has the configuration after a reload, and its training goes on undisturbed.
export async function openUrl(query) {
  const normalize = (text) => new URLSearchParams(text).toString();
  const isNew = query && normalize(query) !== normalize(state.query);
  if (isNew) rejectedQuery = (await runAction("open_query", { query })) ? null : query;
  writeUrl();
}

// A link for a file that was not open takes effect once that file is dropped.
function retryRejectedUrl() {
  if (rejectedQuery && new URLSearchParams(rejectedQuery).get("data") === state.settings.data) openUrl(rejectedQuery);
}

getElement("show-python").onclick = showProgram;
getElement("copy-python").onclick = () => copyText(getElement("program").textContent, "copy-python", "Copied");
getElement("save-run").onclick = saveRun;
getElement("download-onnx").onclick = downloadOnnx;
getElement("copy-link").onclick = () => copyText(location.href, "export-status", "Copied. The part from # on opens these settings in any playground.");
addEventListener("hashchange", ({ newURL }) => openUrl(new URL(newURL).hash.slice(1)));
subscribe(["query"], writeUrl);
subscribe(["files"], retryRejectedUrl);
