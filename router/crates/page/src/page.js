// Keeps the screen up to date, and sends its forms. All markup comes from the server.
/* global addEventListener, document, DOMParser, Element, fetch, FormData, history, HTMLElement, HTMLFormElement,
   localStorage, location, matchMedia, performance, setTimeout, clearTimeout, URLSearchParams */

const POLL_MS = 1000;
/** A tab that was in view this recently keeps toolsift from opening another. */
const WATCHING_MS = 10 * 60 * 1000;
/** A button that has just appeared, moved or been pressed takes no click, since that was meant for another. */
const SETTLE_MS = 500;

let lastSeen = Date.now();
let newest = 0;
/** @type {number | undefined} */
let messageTimer;
/** @type {WeakMap<Element, number>} */
const settling = new WeakMap();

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
 * Makes `old` like `fresh` and keeps its nodes, so that focus, typed text and open details stay.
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
  for (const [kept, node] of pairs) {
    if (kept === next) next = kept.nextSibling;
    else old.insertBefore(kept, next);
    if (kept !== node) morph(kept, node);
  }
}

/** @type {() => Map<Element, number>} */
const places = () =>
  new Map([...document.querySelectorAll("form[method=post] button")].map((button) => [button, button.getBoundingClientRect().top]));

/** @type {(button: Element) => void} */
function settle(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(settling.get(button));
  settling.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), SETTLE_MS));
}

/** @type {(html: string) => void} */
function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const [before, focused] = [places(), document.activeElement];
  localizeTimes(fresh);
  morph(byId("live"), /** @type {Node} */ (fresh.getElementById("live")));
  document.title = fresh.title;
  for (const [button, top] of places()) if (before.get(button) !== top) settle(button);
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  const turn = ++newest;
  if (!document.hidden) lastSeen = Date.now();
  /** @type {Record<string, string>} */
  const headers = { "x-toolsift-stamp": byId("live").dataset.stamp ?? "", ...keyHeader() };
  if (Date.now() - lastSeen < WATCHING_MS) headers["x-toolsift-watching"] = "1";
  try {
    const response = await fetch(location.pathname + location.search, { headers });
    const html = await response.text();
    byId("offline").hidden = response.status !== 401;
    if (turn === newest && [200, 503].includes(response.status)) show(html);
  } catch {
    byId("offline").hidden = false;
  }
}

/** @type {() => Promise<void>} */
async function poll() {
  const began = performance.now();
  await refresh();
  // A screen that is slow to make is asked for less often.
  setTimeout(poll, Math.max(POLL_MS, 4 * Math.min(performance.now() - began, 2000)));
}

/**
 * A text with no tone says what is under way, and stays until the next.
 * @type {(text: string, tone: "good" | "bad" | "") => void}
 */
function say(text, tone) {
  const line = byId("said");
  line.textContent = text;
  line.className = text && `notice ${tone}`;
  clearTimeout(messageTimer);
  if (tone) messageTimer = setTimeout(() => say("", ""), tone === "bad" ? 15000 : 4000);
}

/** @type {(event: SubmitEvent) => Promise<void>} */
async function act(event) {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  if (!button || button.hasAttribute("aria-disabled")) return;
  const body = JSON.stringify(Object.fromEntries(new FormData(form, button)));
  const headers = { "content-type": "application/json", ...keyHeader() };
  button.setAttribute("aria-disabled", "true");
  if (form.dataset.pending) say(form.dataset.pending, "");
  try {
    const response = await fetch("/act", { method: "POST", headers, body });
    say(response.status === 401 ? (byId("offline").textContent ?? "") : await response.text(), response.ok ? "good" : "bad");
  } catch {
    byId("offline").hidden = false;
  }
  await refresh();
  settle(button);
}

/** @type {(name: string, value: string) => void} */
function remember(name, value) {
  document.cookie = `toolsift-${name}=${value}; path=/; max-age=31536000; samesite=strict`;
}

/** @type {(event: MouseEvent) => void} */
function choose(event) {
  const { target } = event;
  if (!(target instanceof HTMLElement)) return;
  // However slow a double click is, its second half does nothing.
  if (event.detail > 1 && target.matches("form[method=post] button")) event.preventDefault();
  if (target.dataset.language) {
    remember("language", target.dataset.language);
    location.reload();
  } else if (target.id === "theme") {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    remember("theme", (dataset.theme = isDark ? "light" : "dark"));
  }
}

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
  document.addEventListener("click", choose);
  document.addEventListener("visibilitychange", refresh);
  // A page that the browser has kept shows the menus as they were left, and not as its rows were filtered.
  addEventListener("pageshow", () => [...document.forms].forEach((form) => form.method === "get" && form.reset()));
  await refresh();
  /** @type {HTMLElement | null} */ (document.querySelector(".wanted, [autofocus]"))?.focus();
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  setTimeout(poll, POLL_MS / 4);
}

export {};
