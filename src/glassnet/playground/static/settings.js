// The menus and sliders of the hyperparameters and of the speed. Each also offers the current value, whatever it is.

import { constants, createElement, formatInteger, getElement, queryAll, setText } from "./dom.js";
import { configure, runAction, state, subscribe, subscribeControls } from "./server.js";

const sliderValues = new Map(); // the value at each position, by slider

function formatValue(name, value) {
  if (name === "speed") return value === null ? "maximum" : `${formatInteger(value)} steps/s`;
  if (typeof value === "boolean") return value ? "yes" : "no";
  return Number.isInteger(value) ? formatInteger(value) : String(value ?? "automatic");
}

function listChoices(name, currentValue) {
  const choices = constants.choices[name];
  if (choices.includes(currentValue)) return choices;
  const values = [...choices, currentValue];
  return typeof currentValue === "number" ? values.sort((a, b) => (a ?? Infinity) - (b ?? Infinity)) : values;
}

function renderMenus() {
  for (const menu of queryAll("[data-setting]")) {
    const currentValue = state.settings[menu.id];
    const createOption = (value) => createElement("option", { value: JSON.stringify(value) }, formatValue(menu.id, value));
    menu.replaceChildren(...listChoices(menu.id, currentValue).map(createOption));
    menu.value = JSON.stringify(currentValue);
  }
  getElement("dropout").disabled = !state.settings.hidden.length;
  getElement("scaling").disabled = state.data.isImages;
  getElement("extra-settings").hidden = !state.extraSettings.summary;
  setText("extra-summary", state.extraSettings.summary);
}

function renderSliderLabel(slider) {
  slider.ariaValueText = formatValue(slider.id, sliderValues.get(slider)[slider.valueAsNumber]);
  setText(`${slider.id}-value`, slider.ariaValueText);
}

function renderSlider(name, value) {
  const slider = getElement(name);
  if (slider.dataset.isEdited) return;
  const values = listChoices(name, value);
  sliderValues.set(slider, values);
  Object.assign(slider, { max: values.length - 1, value: values.indexOf(value) });
  renderSliderLabel(slider);
}

function renderSliders() {
  renderSlider("speed", state.speed);
  for (const [name, value] of Object.entries(state.liveSettings)) renderSlider(name, value);
}

// A slider is not updated from the server until the user's latest edit has been applied.
let editCount = 0;
for (const slider of queryAll("[data-slider]")) {
  slider.oninput = () => {
    slider.dataset.isEdited = ++editCount;
    renderSliderLabel(slider);
  };
  slider.onchange = async () => {
    const [value, editNumber] = [sliderValues.get(slider)[slider.valueAsNumber], slider.dataset.isEdited];
    await (slider.id === "speed" ? runAction("set_speed", { speed: value }) : configure(() => ({ [slider.id]: value })));
    if (slider.dataset.isEdited === editNumber) delete slider.dataset.isEdited;
    renderSliders();
  };
}
for (const menu of queryAll("[data-setting]")) {
  menu.onchange = () => {
    const value = JSON.parse(menu.value);
    configure(() => ({ [menu.id]: value }));
  };
}
getElement("clear-extra-settings").onclick = () => configure(() => state.extraSettings.defaults);
subscribeControls(["settings"], renderMenus);
subscribe(["speed", "liveSettings"], renderSliders);
