// The editor of the hidden layers. Convolutions come first, and a layer's index counts both kinds, as in `skips`.

import { createButton, createElement, formatInteger, getElement, replaceChildren, setText } from "./dom.js";
import { configure, state, subscribeControls } from "./server.js";

const KERNEL_SIZES = [1, 3, 5, 7];
const WIDTHS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024];
const DEFAULT_WIDTH = 8;

const getLargerWidth = (width) => WIDTHS.find((candidate) => candidate > width) ?? 2 * width;
const getSmallerWidth = (width) => WIDTHS.findLast((candidate) => candidate < width) ?? 1;

// A layer is {width, hasSkip}, and a convolution also has its `stage`.
function listLayers({ stages, hidden, skips }) {
  const layers = [...stages.map((stage) => ({ stage, width: stage.filters })), ...hidden.map((width) => ({ width }))];
  return layers.map((layer, index) => ({ ...layer, hasSkip: skips.includes(index) }));
}

function editLayers(edit) {
  configure((settings) => {
    const layers = edit(listLayers(settings));
    return {
      stages: layers.filter(({ stage }) => stage).map(({ stage, width }) => ({ ...stage, filters: width })),
      hidden: layers.filter(({ stage }) => !stage).map(({ width }) => width),
      skips: layers.flatMap(({ hasSkip }, index) => (hasSkip ? [index] : [])),
    };
  });
}

function createLayerItem({ stage }, index) {
  const name = `layer ${index + 1}`;
  const unitName = stage ? "filters" : "units";
  const identify = (role, ariaLabel) => ({ id: `layer-${index}-${role}`, ariaLabel, title: ariaLabel });
  const editLayer = (getChanges) =>
    editLayers((layers) => layers.map((layer, other) => (other === index ? { ...layer, ...getChanges(layer) } : layer)));
  const setLayerValues = (values) => editLayer(() => values);
  const createResizeButton = (text, role, getWidth) =>
    createButton("round", text, () => editLayer((layer) => ({ width: getWidth(layer.width) })), identify(role.toLowerCase(), `${role} ${unitName} in ${name}`));

  const widthInput = createElement("input", { type: "number", min: 1, ...identify("width", `The number of ${unitName} in ${name}`) });
  widthInput.onchange = () => setLayerValues({ width: Math.round(widthInput.valueAsNumber) || 0 });
  const skipInput = createElement("input", { type: "checkbox", ...identify("skip", `A skip connection around ${name}`) });
  skipInput.onchange = () => setLayerValues({ hasSkip: skipInput.checked });
  const removeLayer = () => editLayers((layers) => layers.filter((_, other) => other !== index));

  let sizeMenu = null;
  if (stage) {
    const createOption = (size) => createElement("option", { value: size }, `${size}×${size}`);
    sizeMenu = createElement("select", identify("size", `The kernel size of ${name}`), ...[...new Set([...KERNEL_SIZES, stage.size])].map(createOption));
    sizeMenu.onchange = () => editLayer((layer) => ({ stage: { ...layer.stage, size: Number(sizeMenu.value) } }));
  }
  const kind = stage ? `${stage.repeats > 1 ? `${stage.repeats} × ` : ""}Conv + pool` : "Dense";
  const heading = [
    createElement("b", {}, kind),
    createElement("label", {}, skipInput, "skip"),
    createButton("round", "×", removeLayer, identify("remove", `Remove ${name}`)),
  ];
  const controls = [sizeMenu, createResizeButton("−", "Fewer", getSmallerWidth), widthInput, createResizeButton("+", "More", getLargerWidth)];
  return createElement("li", {}, createElement("div", {}, ...heading), createElement("div", {}, ...controls));
}

// The controls stay while only their values change. Leaving a width field causes a render in the middle of a click.
let renderedKey = null;
function renderLayers() {
  const layers = listLayers(state.settings);
  const key = JSON.stringify(layers.map(({ stage }) => stage && [stage.size, stage.repeats]));
  if (key !== renderedKey) replaceChildren("layers", layers.map(createLayerItem), "add-dense");
  renderedKey = key;
  layers.forEach(({ stage, width, hasSkip }, index) => {
    getElement(`layer-${index}-width`).value = width;
    getElement(`layer-${index}-skip`).checked = hasSkip;
    if (stage) getElement(`layer-${index}-size`).value = stage.size;
  });
  getElement("add-convolution").hidden = !state.data.isImages;
  setText("weight-count", `${formatInteger(state.weightCount)} weights`);
}

getElement("add-dense").onclick = () =>
  editLayers((layers) => [...layers, { width: layers.findLast(({ stage }) => !stage)?.width ?? DEFAULT_WIDTH }]);
getElement("add-convolution").onclick = () =>
  editLayers((layers) => {
    const count = layers.filter(({ stage }) => stage).length;
    return layers.toSpliced(count, 0, { stage: {}, width: layers[count - 1]?.width ?? DEFAULT_WIDTH });
  });
subscribeControls(["settings", "data", "weightCount"], renderLayers);
