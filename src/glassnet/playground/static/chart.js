// Draws the report's Vega and Vega-Lite charts. While a specification stays the same, only its inputs are updated.

import { createElement, getElement } from "./dom.js";

const themeConfigs = JSON.parse(getElement("configs").textContent);

const MIN_GRAPH_SCALE = 0.72;

// The network's graph is shrunk a little, if that saves a row. Other charts have no `layouts`.
function selectDrawingWidth(width, layouts = []) {
  return Math.max(width, (layouts.find((layout) => layout.width * MIN_GRAPH_SCALE <= width)?.width ?? 0) + 4);
}

export class ChartView {
  #canvas = createElement("canvas");
  #plot = createElement("div", { className: "plot", role: "img" }, this.#canvas);
  #heading = createElement("h3");
  #caption = createElement("figcaption");
  #inputs = new Map(); // by keys such as "data:boxes" and "signal:headers"
  #embedding = null;
  #spec = null;
  #layoutKey = null;
  #hasChangingAxes;

  constructor(figure) {
    this.#hasChangingAxes = !["graph", "boundary"].includes(figure.dataset.chart);
    this.figure = figure;
    figure.append(this.#heading, this.#plot, this.#caption);
  }

  setLabels({ title, caption }) {
    if (this.#heading.textContent !== title) this.#heading.textContent = title;
    if (this.#caption.textContent !== caption) this.#caption.textContent = caption;
    this.#plot.ariaLabel = title || this.figure.ariaLabel;
  }

  // `getInput` returns the value of each {"$input": key} in `spec`. Resolves to whether anything was drawn.
  async draw(spec, getInput, height = spec.height) {
    const theme = document.documentElement.dataset.theme;
    const plotWidth = this.#plot.clientWidth;
    if (!plotWidth) return false;
    const width = selectDrawingWidth(plotWidth, getInput?.("signal:layouts"));
    const layoutKey = `${plotWidth} ${width} ${height} ${theme} ${devicePixelRatio}`;
    if (spec !== this.#spec || layoutKey !== this.#layoutKey) {
      [this.#spec, this.#layoutKey] = [spec, layoutKey];
      await this.#embed({ ...spec, height }, getInput, width, theme);
    } else if (!(await this.#updateInputs(getInput))) {
      return false;
    }
    this.#plot.classList.toggle("shrunk", width > plotWidth);
    this.#plot.classList.toggle("scrollable", spec.usermeta?.minWidth > plotWidth);
    this.#copyCanvas();
    return true;
  }

  // The data coordinates of a pointer event.
  getCoordinates({ clientX, clientY }) {
    const { view } = this.#embedding;
    const { left, top } = this.#canvas.getBoundingClientRect();
    const [originX, originY] = view.origin();
    const padding = view.padding();
    return [
      view.scale("x").invert(clientX - left - originX - padding.left),
      view.scale("y").invert(clientY - top - originY - padding.top),
    ];
  }

  get isInViewport() {
    const { top, bottom } = this.figure.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  dispose() {
    this.#embedding?.finalize();
  }

  async #embed(template, getInput, width, theme) {
    this.#inputs.clear();
    const spec = JSON.parse(JSON.stringify(template), (_, value) => {
      if (!value?.$input) return value;
      this.#inputs.set(value.$input, getInput(value.$input));
      return structuredClone(getInput(value.$input)); // Vega modifies its data
    });
    spec.padding ??= 2;
    spec.width = Math.max(width, spec.usermeta?.minWidth ?? 0) - (spec.autosize ? 0 : 4);
    const container = createElement("div", { ariaHidden: "true" });
    const config = { ...themeConfigs[theme], axisX: { labelSeparation: 8 } };
    const options = { config, renderer: "canvas", actions: false, defaultStyle: false, tooltip: { theme } };
    const embedding = await vegaEmbed(container, spec, options);
    this.dispose();
    this.#embedding = embedding;
    this.#canvas.nextSibling?.remove();
    this.#plot.append(container);
  }

  async #updateInputs(getInput) {
    const { view } = this.#embedding;
    const changedKeys = [...this.#inputs.keys()].filter((key) => this.#inputs.get(key) !== getInput(key));
    for (const key of changedKeys) {
      const [kind, name] = key.split(":");
      this.#inputs.set(key, getInput(key));
      view[kind](name, structuredClone(getInput(key)));
    }
    if (!changedKeys.length) return false;
    if (this.#hasChangingAxes) view.resize();
    await view.runAsync();
    return true;
  }

  // Vega draws a frame before its images have loaded, so its own canvas would flicker.
  #copyCanvas() {
    const source = this.#canvas.nextSibling.querySelector("canvas");
    if (this.#canvas.width !== source.width || this.#canvas.height !== source.height) {
      Object.assign(this.#canvas, { width: source.width, height: source.height });
    }
    this.#canvas.style.width = source.style.width || `${source.width}px`;
    this.#canvas.getContext("2d").drawImage(source, 0, 0);
  }
}
