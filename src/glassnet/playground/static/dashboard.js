// Paints the live charts. Each painted frame dispatches a "frame" event on the document, with its progress.

import { ChartView } from "./chart.js";
import { queryAll } from "./dom.js";
import { state } from "./server.js";

// In CSS pixels.
const CHART_MARGIN = 90;
const HEIGHT_ABOVE_AND_BELOW = 510;
const MIN_BOUNDARY_HEIGHT = 230;
const MIN_CURVE_HEIGHT = 100;

export const chartViews = new Map(queryAll("[data-chart]").map((figure) => [figure.dataset.chart, new ChartView(figure)]));
let paintQueue = Promise.resolve();

// The boundary is square if it then still fits in the window below the graph. The two curves together match it.
function selectHeights() {
  const columnWidth = chartViews.get("boundary").figure.parentElement.clientWidth;
  const boundary = Math.max(Math.min(columnWidth - CHART_MARGIN, innerWidth <= 860 ? Infinity : innerHeight - HEIGHT_ABOVE_AND_BELOW), MIN_BOUNDARY_HEIGHT);
  const curve = Math.max(Math.round((boundary - CHART_MARGIN) / 2), MIN_CURVE_HEIGHT);
  return { boundary, loss: curve, score: curve };
}

async function paintFrame() {
  const frame = { ...state }; // the state may change while a chart is drawn
  if (!frame.charts) return;
  const results = [];
  for (const [name, view] of chartViews) view.figure.hidden = !frame.charts.includes(name);
  const heights = selectHeights();
  const isLive = frame.progress.status === "training";
  for (const name of frame.charts.filter((name) => !isLive || chartViews.get(name).isInViewport)) {
    const view = chartViews.get(name);
    view.setLabels(frame[`labels/${name}`]);
    const getInput = (key) => frame[`chart/${name}/${key}`];
    results.push(view.draw(frame[`chart/${name}`], getInput, heights[name]).catch(console.error));
  }
  if ((await Promise.all(results)).includes(true)) {
    document.dispatchEvent(new CustomEvent("frame", { detail: frame.progress }));
  }
  document.documentElement.ariaBusy = "false";
}

export const paintDashboard = () => (paintQueue = paintQueue.then(paintFrame));
