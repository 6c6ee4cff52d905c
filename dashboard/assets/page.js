// Refreshes the page in place. Nodes that stay are kept, and with them the scroll position,
// the focus, open details and typed text. Everything else works without this script.
"use strict";

const interval = 5000;
const patience = 15000;
const main = document.getElementById("main");
const stale = document.getElementById("stale");
const toggle = document.getElementById("live");
const notice = document.getElementById("done");
const noticeLife = 15000;
let paused = false;
let busy = false;
let timer;

// An id names a row, so a button never comes to act on another row than the one it was drawn for.
function same(a, b) {
  return a.nodeName === b.nodeName && (a.id || "") === (b.id || "");
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  // Moving a node would drop its focus, so those that are gone are removed first.
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...node.children]) {
    if (child.id && !ids.has(child.id)) child.remove();
  }
  let at = node.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = wanted.id ? [...node.children].find((child) => same(child, wanted)) : at && same(at, wanted) && at;
    if (!match) {
      node.insertBefore(wanted, at);
      continue;
    }
    while (at !== match && !at.id) {
      const next = at.nextSibling;
      at.remove();
      at = next;
    }
    if (at === match) at = at.nextSibling;
    else node.insertBefore(match, at);
    patch(match, wanted);
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

function warn(cause) {
  const text = `${cause}. What you see is from ${document.getElementById("drawn").textContent}.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = false;
}

async function load() {
  // An address with a user and password in it cannot be fetched, and origin has neither.
  const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(patience) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (!fresh || !page.getElementById("drawn")) {
    warn(`The server answered ${response.status} without the page, so you may need to sign in again`);
  } else if (!response.ok && !document.getElementById("problem")) {
    warn(page.querySelector("h1").textContent);
  } else if (!paused) {
    patch(main, fresh);
    document.title = page.title;
    stale.hidden = true;
  }
}

async function refresh() {
  if (busy) return;
  clearTimeout(timer);
  if (!paused && !document.hidden) {
    busy = true;
    await load().catch(() => warn("The server cannot be reached"));
    busy = false;
  }
  timer = setTimeout(refresh, interval);
}

// The notice of a change is shown for a while, and stays out of a copied address.
if (new URL(location.href).searchParams.has("done")) {
  history.replaceState(null, "", (location.search.replace(/([?&])done=[\w-]*&?/, "$1").replace(/[?&]$/, "") || location.pathname) + location.hash);
}
if (notice) setTimeout(() => notice.remove(), noticeLife);

// The address names the row that an action came from. If that has gone, its list stands in.
if (location.hash && !document.getElementById(location.hash.slice(1))) document.getElementById("list")?.focus();

// The second click of a double click would land on the next page, or send a form again.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("a, form button")) event.preventDefault();
});

if (toggle) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    paused = !paused;
    toggle.setAttribute("aria-pressed", paused);
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, notice ? 1000 : interval); // a change soon has its effects
}
