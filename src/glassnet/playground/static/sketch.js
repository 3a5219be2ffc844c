// A canvas on which to draw a digit, in white on black.

import { getElement } from "./dom.js";

const STROKE_WIDTH = 22;
const canvas = getElement("sketch");
const context = canvas.getContext("2d");
let lastPoint = null;

export function clearSketch() {
  context.fillRect(0, 0, canvas.width, canvas.height);
}

function drawTo({ offsetX, offsetY }) {
  const scale = canvas.width / canvas.clientWidth;
  const point = [offsetX * scale, offsetY * scale];
  context.beginPath();
  context.moveTo(...(lastPoint ?? point));
  context.lineTo(...point);
  context.stroke();
  lastPoint = point;
}

// Calls `handleImage` with a PNG blob after each stroke.
export function connectSketch(handleImage) {
  Object.assign(context, { strokeStyle: "#fff", lineWidth: STROKE_WIDTH, lineCap: "round" });
  clearSketch();
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drawTo(event);
  };
  canvas.onpointermove = (event) => lastPoint && drawTo(event);
  canvas.onlostpointercapture = () => {
    lastPoint = null;
    canvas.toBlob(handleImage);
  };
  getElement("clear-sketch").onclick = clearSketch;
}
