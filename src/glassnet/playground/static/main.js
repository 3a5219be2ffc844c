// Starts the page, and handles what concerns all of it: the theme, keyboard shortcuts and dropped files.

import { paintDashboard } from "./dashboard.js";
import { uploadFile } from "./data.js";
import "./diagnosis.js";
import { getElement, queryAll, showError } from "./dom.js";
import { openUrl } from "./exports.js";
import "./layers.js";
import { drawExplanations, predictImage } from "./prediction.js";
import { fetchState, pollState, state } from "./server.js";
import "./settings.js";
import "./toolbar.js";

const SHORTCUT_BUTTONS = { " ": "play", k: "play", s: "advance", r: "reset", p: "pin", o: "choose-data", t: "theme", "?": "help" };
const root = document.documentElement;
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

function redrawCharts() {
  paintDashboard();
  drawExplanations();
}

function setTheme(theme) {
  root.dataset.theme = theme ?? (darkSchemeQuery.matches ? "dark" : "light");
  redrawCharts();
}

function handleShortcut(event) {
  const { key, target } = event;
  const usesKey = key === " " ? "button, summary, input, select" : "input[type=text], input[type=number], select";
  const buttonId = SHORTCUT_BUTTONS[key.toLowerCase()];
  if (key === "Escape") showError(null);
  if (!buttonId || event.ctrlKey || event.metaKey || event.altKey || target.closest(`${usesKey}, dialog`)) return;
  event.preventDefault();
  getElement(buttonId).click();
}

function handleDrop(event) {
  event.preventDefault();
  getElement("drop-overlay").hidden = true;
  const { files, items } = event.dataTransfer;
  if (!files.length) return;
  if (files.length > 1 || items[0].webkitGetAsEntry()?.isDirectory) {
    showError("Drop one file. For many images, make a zip that has a directory for each class.");
  } else if (state.data.isImages && files[0].type.startsWith("image/")) {
    predictImage(files[0]);
    getElement("try-it").scrollIntoView({ block: "nearest" });
  } else {
    uploadFile("upload_data", files[0]);
  }
}

getElement("theme").onclick = () => setTheme((sessionStorage.theme = root.dataset.theme === "dark" ? "light" : "dark"));
getElement("help").onclick = () => getElement("help-dialog").showModal();
getElement("dismiss-error").onclick = () => showError(null);
for (const button of queryAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
darkSchemeQuery.onchange = () => setTheme(sessionStorage.theme);
document.addEventListener("keydown", handleShortcut);
document.addEventListener("drop", handleDrop);
document.addEventListener("dragleave", ({ relatedTarget }) => (getElement("drop-overlay").hidden ||= !relatedTarget));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  getElement("drop-overlay").hidden = !event.dataTransfer.types.includes("Files");
});

const initialQuery = location.hash.slice(1);
const isReload = performance.getEntriesByType("navigation")[0].type === "reload";
setTheme(sessionStorage.theme);
await fetchState();
addEventListener("resize", redrawCharts);
new ResizeObserver(redrawCharts).observe(document.querySelector("footer"));
pollState(paintDashboard);
if (!isReload) openUrl(initialQuery);
