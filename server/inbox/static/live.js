// Keeps an open page up to date. Every page works without it.

const live = document.getElementById("live");
const behind = document.getElementById("behind");
const REDRAW_MS = 30000; // "5 minutes left" grows stale with no event to say so.
const HELD_REDRAW_MS = 4000; // Nor does an event say that an agent has stopped waiting.
let source = null;
let seen = live?.dataset.seen;
let drawnAt = Date.now();
let fetching = false;
let again = false;
let typing = Boolean(document.querySelector("[role=alert]"));
let frozen = false;

function localTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const timeStyle = time.closest(".ending") ? "short" : "long";
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle });
  }
}

function say(text) {
  const link = document.createElement("a");
  link.href = live.dataset.page ?? location.pathname + location.search;
  link.textContent = "Reload";
  link.addEventListener("click", (event) => {
    event.preventDefault();
    location.replace(link.href);
  });
  behind.replaceChildren(`${text} `, link);
  behind.hidden = false;
}

function sayCutOff(text) {
  if (!("temporary" in document.body.dataset)) return say(text);
  // Reloading would only replace the outcome with the browser's error.
  behind.textContent = "The program that opened this page has ended. For the latest, run: pausemesh inbox";
  behind.hidden = false;
}

// Loads the page afresh, unless that would lose what was typed. Then its buttons are taken out of use.
function startAgain(why) {
  frozen = true;
  hangUp();
  if (!typing) return location.replace(live.dataset.page ?? location.pathname + location.search);
  for (const button of document.querySelectorAll("main form[method=post] button")) button.disabled = true;
  say(`${why} Copy what you typed.`);
}

function swap(old, fresh) {
  // What is being read stays unfolded, and what is ticked stays ticked.
  const folds = [old, fresh].map((each) => [...each.querySelectorAll("details")]);
  folds[1].forEach((fold, n) => {
    fold.open = (fold.id ? document.getElementById(fold.id) : folds[0][n])?.open ?? fold.open;
  });
  if (old.innerHTML === fresh.innerHTML) return;
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  const ticked = new Set([...old.querySelectorAll(".tick :checked")].map((box) => box.id));
  old.replaceChildren(...fresh.childNodes);
  for (const box of old.querySelectorAll(".tick input")) box.checked = ticked.has(box.id);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function draw(page) {
  const fresh = page.getElementById("live");
  const [was, now] = [live.dataset, fresh.dataset];
  localTimes(page);
  seen = now.seen;
  document.title = page.title;
  if (was.stage === "pending" && now.stage === "pending" && was.may !== now.may) {
    startAgain("What you may do here has changed.");
  } else if (was.stage === now.stage && was.attempt === now.attempt && was.page) {
    for (const part of document.querySelectorAll("[data-part]")) {
      swap(part, page.getElementById(part.id) ?? document.createElement("div"));
    }
  } else if (was.page && (typing || was.stage === "pending" || ![now.attempt, "0"].includes(was.attempt))) {
    // Do not redraw: a button about to be pressed could then act on another attempt, and typed text would be lost.
    frozen = true;
    hangUp();
    say(`This has changed. ${page.getElementById("verdict").textContent.trim()}`);
  } else {
    swap(live, fresh);
    Object.assign(live.dataset, now);
  }
}

async function refresh() {
  again = fetching;
  if (fetching || frozen) return;
  fetching = true;
  try {
    const response = await fetch(location.href, { redirect: "manual" });
    if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
      return startAgain("You are no longer signed in.");
    }
    if (!response.ok) throw new Error(response.statusText);
    draw(new DOMParser().parseFromString(await response.text(), "text/html"));
    drawnAt = Date.now();
  } catch {
    if (!frozen) sayCutOff("This page may be out of date.");
  }
  fetching = false;
  if (again) refresh();
}

function hangUp() {
  source?.close();
  source = null;
}

function listen() {
  hangUp();
  // A browser keeps only six connections to a server, so a tab out of sight gives up its own.
  if (document.hidden || frozen) return;
  const opened = (source = new EventSource(live.dataset.changes));
  opened.onmessage = ({ data }) => {
    behind.hidden = true;
    const lasts = document.querySelector("[data-held]") ? HELD_REDRAW_MS : REDRAW_MS;
    if (data !== seen || Date.now() - drawnAt > lasts) refresh();
  };
  opened.onerror = () => {
    if (opened.readyState === EventSource.CLOSED) refresh(); // The server refused, and the page can tell why.
    setTimeout(() => {
      if (source !== opened || opened.readyState === EventSource.OPEN) return;
      sayCutOff("This page is not being updated.");
      if (opened.readyState === EventSource.CLOSED) listen();
    }, 3000);
  };
}

localTimes(document);
if (live) {
  for (const each of [live, document.getElementById("several")]) {
    each?.addEventListener("input", (event) => (typing ||= !event.target.closest(".tick")));
  }
  document.addEventListener("visibilitychange", listen);
  listen();
}
