// "Try it": the prediction for a drawing, an image or a row, with its explanation.

import { ChartView } from "./chart.js";
import { chartViews } from "./dashboard.js";
import { connectFileInput, uploadFile } from "./data.js";
import { createElement, formatInteger, getElement, setText, showError } from "./dom.js";
import { callAction, state, subscribe } from "./server.js";
import { clearSketch, connectSketch } from "./sketch.js";

let exampleIndex = 0;
let dataKey = null;
let repeatPrediction = null; // predicts the latest input again, with the current weights
let explanations = []; // each is {view, spec}

export function drawExplanations() {
  for (const { view, spec } of explanations) view.draw(spec).catch(console.error);
}

function renderPrediction({ label, prediction = "", probabilities = [], charts = [] }) {
  setText("prediction-label", label);
  setText("prediction", prediction);
  const createBar = ([name, value]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, createElement("progress", { value, ariaHidden: "true" }), `${(100 * value).toFixed(1)}%`),
  ];
  getElement("probabilities").replaceChildren(...probabilities.flatMap(createBar));
  for (const { view } of explanations) view.dispose();
  explanations = charts.map((chart) => {
    const view = new ChartView(createElement("figure"));
    view.setLabels(chart);
    return { view, spec: chart.spec };
  });
  const figures = explanations.map(({ view }) => view.figure);
  getElement("explanation").replaceChildren(...figures.slice(0, 1));
  getElement("further-explanations").replaceChildren(...figures.slice(1));
  drawExplanations();
}

// `target` is the true value of a validation sample.
async function predict(sendRequest, target) {
  const requestDataKey = dataKey;
  const result = await sendRequest();
  if (requestDataKey !== dataKey) return;
  repeatPrediction = result && (() => predict(sendRequest, target));
  if (!result) return;
  const remarks = [target && `The true value is ${target}.`, ...result.notices].filter(Boolean);
  renderPrediction({ ...result, label: [...remarks, `At step ${formatInteger(result.step)}, the network predicts`].join(" ") });
}

export const predictImage = (file) => predict(() => uploadFile("predict_image", file));

function predictRow(target) {
  showError(null);
  const fields = [...getElement("row-fields").querySelectorAll("input, select")];
  const cells = Object.fromEntries(fields.map((field) => [field.dataset.column, field.value]));
  return predict(() => callAction("predict_row", { cells }), target);
}

function createField({ name, value, options }) {
  const createOption = (option) => createElement("option", { value: option }, option || "(missing)");
  const field = options ? createElement("select", {}, ...[...options, ""].map(createOption)) : createElement("input", { type: "text" });
  field.value = value;
  field.dataset.column = name;
  return createElement("label", { className: "field" }, name, field);
}

async function loadExample(index) {
  const example = await callAction("get_example", { index });
  getElement("row-fields").replaceChildren(...(example?.fields ?? []).map(createField));
  return example;
}

async function predictNextExample() {
  const index = ++exampleIndex;
  const example = await loadExample(index);
  if (!example) return;
  clearSketch();
  await (state.data.isImages ? predict(() => callAction("predict_example", { index }), example.target) : predictRow(example.target));
}

function resetInputs() {
  const key = JSON.stringify([state.settings.data, state.settings.target, state.data]);
  if (key === dataKey) return;
  const { isImages, isDrawable } = state.data;
  [dataKey, repeatPrediction] = [key, null];
  getElement("drawing").hidden = !isDrawable;
  getElement("choose-image").hidden = !isImages;
  getElement("row").hidden = isImages;
  clearSketch();
  renderPrediction({ label: isImages ? "Give the network an image, to see what it predicts and why." : "Edit the row, to see what the network predicts and why." });
  if (!isImages) loadExample((exampleIndex = 0));
}

function predictClickedPoint(event) {
  const coordinates = chartViews.get("boundary").getCoordinates(event);
  getElement("row-fields").querySelectorAll("input").forEach((input, index) => (input.value = Number(coordinates[index].toPrecision(3))));
  predictRow();
}

getElement("next-example").onclick = predictNextExample;
getElement("row").onchange = () => predictRow();
getElement("row").onsubmit = (event) => {
  event.preventDefault();
  predictRow();
};
getElement("boundary-figure").querySelector(".plot").onclick = predictClickedPoint;
connectFileInput("choose-image", "image-file", predictImage);
connectSketch((blob) => predictImage(new File([blob], "drawing.png")));
subscribe(["data", "settings"], resetInputs);
subscribe(["progress"], () => state.progress.isExact && state.progress.step && !state.progress.error && repeatPrediction?.());
