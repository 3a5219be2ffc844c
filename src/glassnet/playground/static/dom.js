// Builds elements. Text is always set as text, never as markup, since it may be a user's.

export const getElement = (id) => document.getElementById(id);
export const queryAll = (selector) => [...document.querySelectorAll(selector)];
export const constants = JSON.parse(getElement("constants").textContent);
export const formatInteger = (value) => value.toLocaleString("en");

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createButton(className, text, onclick, properties = {}) {
  return createElement("button", { type: "button", className, onclick, ...properties }, text);
}

// Leaves equal text alone, so that a live region does not announce it again.
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

// The focus moves to the new child that has the same id, or else to the element `fallbackId`.
export function replaceChildren(id, children, fallbackId) {
  const parent = getElement(id);
  const focusedElement = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...children);
  if (focusedElement) (getElement(focusedElement.id) ?? getElement(fallbackId))?.focus({ preventScroll: true });
}

export function showError(message) {
  getElement("error").hidden = !message;
  setText("error-message", message ?? "");
}
