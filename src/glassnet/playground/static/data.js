// The choice of a preset, a dataset, a file and a target, and the table of how each column was read.

import { constants, createButton, createElement, getElement, queryAll, replaceChildren, setText, showError } from "./dom.js";
import { configure, postFile, runAction, state, subscribeControls } from "./server.js";

export function uploadFile(path, file) {
  if (file.size > constants.maxUploadBytes) return showError(constants.uploadLimitMessage);
  return postFile(path, file, file.name);
}

// The button opens the hidden file input, so that no file needs to be dragged.
export function connectFileInput(buttonId, inputId, handleFile) {
  const input = getElement(inputId);
  getElement(buttonId).onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) handleFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}

function renderPreset() {
  const menu = getElement("preset");
  menu.value = state.preset ?? "";
  setText("hint", menu.selectedOptions[0].dataset.hint ?? "");
}

function createColumnRow({ name, kind, description }, index) {
  const isUsed = description !== "set aside";
  const checkbox = createElement("input", { type: "checkbox", id: `column-${index}`, ariaLabel: `Use ${name}`, checked: isUsed });
  checkbox.disabled = !isUsed && kind !== "dropped";
  checkbox.onchange = () => configure(({ drop }) => ({ drop: isUsed ? [...drop, name] : drop.filter((other) => other !== name) }));
  const cells = [checkbox, createElement("b", {}, name), kind, description];
  return createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));
}

function renderData() {
  const { summary, isImages, columnNames, columns, notices } = state.data;
  const createFileButton = (name, index) => {
    const button = createButton("", name, null, { id: `file-${index}` });
    button.dataset.dataset = name;
    return button;
  };
  replaceChildren("files", state.files.map(createFileButton));
  for (const button of queryAll("[data-dataset]")) {
    button.ariaPressed = button.dataset.dataset === state.settings.data;
    button.onclick = () => runAction("select_data", { name: button.dataset.dataset });
  }
  setText("data-summary", summary);
  getElement("target-field").hidden = !columnNames.length;
  const createOption = (name) => createElement("option", { value: name, selected: name === state.settings.target }, name);
  getElement("target").replaceChildren(...columnNames.map(createOption));
  // A table has no feature maps, which leaves room for the chart of predictions.
  getElement(isImages ? "try-it" : "maps-figure").after(getElement("predictions-figure"));
  getElement("columns").hidden = getElement("show-columns").hidden = !columns.length && !notices.length;
  getElement("column-table").hidden = !columns.length;
  replaceChildren("column-rows", columns.map(createColumnRow));
  getElement("notices").replaceChildren(...notices.map((notice) => createElement("li", {}, notice)));
}

getElement("preset").onchange = ({ target }) => runAction("select_preset", { name: target.value });
getElement("target").onchange = ({ target }) => runAction("select_target", { target: target.value });
getElement("show-columns").onclick = () => getElement("columns").focus();
connectFileInput("choose-data", "data-file", (file) => uploadFile("upload_data", file));
subscribeControls(["preset"], renderPreset);
subscribeControls(["data", "files", "settings"], renderData);
