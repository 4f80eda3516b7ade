// Keeps the current screen up to date by polling, and submits the screen's forms.
// toolsift renders all markup.
/* global addEventListener, document, DOMParser, Element, fetch, FormData, history, HTMLElement, HTMLFormElement,
   localStorage, location, matchMedia, performance, setTimeout, clearTimeout, URLSearchParams */

const POLL_MS = 1000;
/** For this long after a tab was last visible, its polls tell toolsift not to open another tab. */
const WATCHING_MS = 10 * 60 * 1000;
/**
 * How long a button ignores clicks after it has appeared, moved or been pressed.
 * A click during that time was probably aimed at whatever was there before.
 */
const SETTLE_MS = 500;

let lastVisible = Date.now();
/** The sequence number of the latest refresh. The response to an earlier refresh is discarded. */
let latestRefresh = 0;
/** @type {number | undefined} */
let messageTimer;
/** @type {WeakMap<Element, number>} */
const settleTimers = new WeakMap();

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {() => Record<string, string>} */
const keyHeader = () => ({ "x-toolsift-key": localStorage.getItem("key") ?? "" });

/** @type {(root: Document) => void} */
function localizeTimes(root) {
  const format = new Intl.DateTimeFormat(root.documentElement.lang, {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
  });
  for (const element of root.querySelectorAll("[data-time]")) {
    element.textContent = format.format(Number(element.getAttribute("data-time")));
  }
}

/**
 * Updates the DOM node `old` to match `fresh`. Existing nodes are reused, so that focus, typed text and expanded
 * `details` elements survive.
 * @type {(old: Node, fresh: Node) => void}
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @type {(node: Node) => string} */
  const keyOf = (node) => `${node.nodeName}#${node instanceof Element ? node.getAttribute("id") : ""}`;
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.shift() ?? node, node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [reused, node] of pairs) {
    if (reused === next) next = reused.nextSibling;
    else old.insertBefore(reused, next);
    if (reused !== node) morph(reused, node);
  }
}

/**
 * Returns the vertical position of each button that performs an action.
 * @type {() => Map<Element, number>}
 */
const buttonPositions = () =>
  new Map([...document.querySelectorAll("form[method=post] button")].map((button) => [button, button.getBoundingClientRect().top]));

/**
 * Makes a button ignore clicks for `SETTLE_MS`.
 * @type {(button: Element) => void}
 */
function settle(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(settleTimers.get(button));
  settleTimers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), SETTLE_MS));
}

/**
 * Patches a newly rendered screen into the document.
 * @type {(html: string) => void}
 */
function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const before = buttonPositions();
  const focused = document.activeElement;
  localizeTimes(fresh);
  morph(byId("live"), /** @type {Node} */ (fresh.getElementById("live")));
  document.title = fresh.title;
  for (const [button, top] of buttonPositions()) if (before.get(button) !== top) settle(button);
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  const sequence = ++latestRefresh;
  if (!document.hidden) lastVisible = Date.now();
  /** @type {Record<string, string>} */
  const headers = { "x-toolsift-stamp": byId("live").dataset.stamp ?? "", ...keyHeader() };
  if (Date.now() - lastVisible < WATCHING_MS) headers["x-toolsift-watching"] = "1";
  try {
    const response = await fetch(location.pathname + location.search, { headers });
    const html = await response.text();
    byId("offline").hidden = response.status !== 401;
    if (sequence === latestRefresh && [200, 503].includes(response.status)) show(html);
  } catch {
    byId("offline").hidden = false;
  }
}

/** @type {() => Promise<void>} */
async function poll() {
  const began = performance.now();
  await refresh();
  // A screen that is slow to render is polled less often.
  setTimeout(poll, Math.max(POLL_MS, 4 * Math.min(performance.now() - began, 2000)));
}

/**
 * Shows a message to the user. A message without a tone reports progress, and stays until the next message.
 * @type {(text: string, tone: "good" | "bad" | "") => void}
 */
function showMessage(text, tone) {
  const line = byId("said");
  line.textContent = text;
  line.className = text && `notice ${tone}`;
  clearTimeout(messageTimer);
  if (tone) messageTimer = setTimeout(() => showMessage("", ""), tone === "bad" ? 15000 : 4000);
}

/**
 * Posts a submitted form to `/act`, shows the reply, and refreshes the screen.
 * @type {(event: SubmitEvent) => Promise<void>}
 */
async function act(event) {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  if (!button || button.hasAttribute("aria-disabled")) return;
  const body = JSON.stringify(Object.fromEntries(new FormData(form, button)));
  const headers = { "content-type": "application/json", ...keyHeader() };
  button.setAttribute("aria-disabled", "true");
  if (form.dataset.pending) showMessage(form.dataset.pending, "");
  try {
    const response = await fetch("/act", { method: "POST", headers, body });
    showMessage(response.status === 401 ? (byId("offline").textContent ?? "") : await response.text(), response.ok ? "good" : "bad");
  } catch {
    byId("offline").hidden = false;
  }
  await refresh();
  settle(button);
}

/** @type {(name: string, value: string) => void} */
function savePreference(name, value) {
  document.cookie = `toolsift-${name}=${value}; path=/; max-age=31536000; samesite=strict`;
}

/** @type {(event: MouseEvent) => void} */
function handleClick(event) {
  const { target } = event;
  if (!(target instanceof HTMLElement)) return;
  // The second click of a double click never presses an action button, even if it comes after `SETTLE_MS`.
  if (event.detail > 1 && target.matches("form[method=post] button")) event.preventDefault();
  if (target.dataset.language) {
    savePreference("language", target.dataset.language);
    location.reload();
  } else if (target.id === "theme") {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = isDark ? "light" : "dark";
    savePreference("theme", dataset.theme);
  }
}

// A login link redirects here with the key in the URL's fragment. The key is saved, and removed from the URL.
const key = new URLSearchParams(location.hash.slice(1)).get("key");
if (key) {
  localStorage.setItem("key", key);
  history.replaceState(null, "", location.pathname + location.search);
}
if (location.pathname === "/arguments") {
  const response = await fetch(location.href, { headers: keyHeader() });
  const text = byId("main").appendChild(document.createElement("pre"));
  text.className = "whole";
  text.textContent = response.status === 401 ? byId("offline").textContent : await response.text();
} else if (document.getElementById("live")) {
  document.addEventListener("submit", act);
  document.addEventListener("click", handleClick);
  document.addEventListener("visibilitychange", refresh);
  // A page restored from the back-forward cache shows the menus as the user left them, which may not match
  // the rows. Resetting the filter forms makes the menus match again.
  addEventListener("pageshow", () => [...document.forms].forEach((form) => form.method === "get" && form.reset()));
  await refresh();
  /** @type {HTMLElement | null} */ (document.querySelector(".wanted, [autofocus]"))?.focus();
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  setTimeout(poll, POLL_MS / 4);
}

export {};
