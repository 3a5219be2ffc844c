// The copy of the server's state, and the requests that change it.

import { showError } from "./dom.js";

const DISCONNECTED_MESSAGE = "The playground does not answer. If it has stopped, run it again and open its new address.";

export const state = {};
const subscriptions = [];
const deferredRenders = new Set();
let version = 0;
let notifyVersion = () => {};
let requestQueue = Promise.resolve();
let pendingRequestCount = 0;

// Calls `render` whenever one of `keys` changes.
export function subscribe(keys, render) {
  subscriptions.push({ keys, render });
}

// As `subscribe`, but deferred while requests are pending. The result of an earlier edit would undo a later one.
export function subscribeControls(keys, render) {
  subscribe(keys, () => (pendingRequestCount ? deferredRenders.add(render) : render()));
}

function renderKeys(changedKeys) {
  for (const { keys, render } of subscriptions) if (keys.some((key) => changedKeys.includes(key))) render();
}

function finishRequest() {
  document.body.dataset.pendingRequests = --pendingRequestCount;
  if (pendingRequestCount) return;
  for (const render of deferredRenders) render();
  deferredRenders.clear();
}

const fetchJson = (url, options) => fetch(url, options).then((response) => response.json()).catch(() => null);

// Resolves to whether the server answered.
export async function fetchState(paintMilliseconds = 0) {
  const update = await fetchJson(`state?version=${version}&paint_ms=${Math.round(paintMilliseconds)}`);
  if (!update) return false;
  Object.assign(state, update.values);
  version = update.version;
  renderKeys(Object.keys(update.values));
  notifyVersion();
  return true;
}

// One update is fetched while the previous one is painted, so a slow browser skips frames and never queues them.
export async function pollState(paint) {
  let paintMilliseconds = 0;
  while (true) {
    const isConnected = fetchState(paintMilliseconds);
    const startTime = performance.now();
    await paint();
    paintMilliseconds = performance.now() - startTime;
    await new Promise(requestAnimationFrame);
    if (!(await isConnected)) return showError(DISCONNECTED_MESSAGE);
  }
}

// Requests run in order, and each waits for the state that it caused. `getBody` therefore sees the earlier ones' effects.
// Resolves to the result, or to null after showing an error.
export function post(path, getBody) {
  document.body.dataset.pendingRequests = ++pendingRequestCount;
  return (requestQueue = requestQueue.then(async () => {
    const result = (await fetchJson(path, { method: "POST", body: getBody() })) ?? { error: DISCONNECTED_MESSAGE };
    if (result.error) {
      showError(result.error);
      renderKeys(["settings", "preset", "data"]); // undoes the change of a control
    }
    while (version < result.version) await new Promise((resolve) => (notifyVersion = resolve));
    finishRequest();
    return result.error ? null : result;
  }));
}

export function postFile(path, file, name) {
  showError(null);
  return post(`${path}?name=${encodeURIComponent(name)}`, () => file);
}

// `values` is an object of arguments, or a function that returns one.
export function callAction(name, values = {}) {
  return post(`actions/${name}`, () => JSON.stringify(typeof values === "function" ? values() : values));
}

// An action of the user, which also dismisses the previous error.
export function runAction(name, values) {
  showError(null);
  return callAction(name, values);
}

export const configure = (getSettings) => runAction("configure", () => ({ settings: getSettings(state.settings) }));
