// Keeps a form as it was last seen, across reloads, Back and a sign-in, and fills in what only the browser knows.
//
// A draft is the whole form, exactly as it would be sent. If it has other fields than the page, as after Add or
// Remove, the server draws them from it. What is sent is always read from the page, and never from the draft.

const form = document.getElementById("decide");
const live = document.getElementById("live");
const draftKey = `form ${live?.dataset.id}`;

// The form's own children, such as its CSRF token, belong to one rendering and are never kept.
const controls = () => [...form.querySelectorAll(":scope > * :is(input, textarea, select)")];
const layout = () => controls().map((control) => control.name).join(" ");
const isTicked = (control) => /radio|checkbox/.test(control.type);

function saveDraft() {
  const sent = controls().filter((control) => !isTicked(control) || control.checked);
  const entries = sent.map((control) => [control.name, control.value]);
  try {
    sessionStorage.setItem(draftKey, JSON.stringify({ layout: layout(), entries }));
  } catch {
    sessionStorage.removeItem(draftKey); // With no room for this draft, an older one must not come back.
  }
}

async function redraw(entries) {
  const body = new URLSearchParams([...entries, ["csrf", form.elements.csrf.value], ["redraw", "same"]]);
  const response = await fetch(form.action, { method: "POST", body, redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  form.querySelector("[data-fields]").replaceWith(page.querySelector("[data-fields]"));
}

async function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem(draftKey));
  if (!draft) return;
  if (draft.layout !== layout() && form.querySelector("[data-fields]")) {
    form.inert = true;
    await redraw(draft.entries).catch(sayNotRestored);
    form.inert = false;
  }
  const kept = new URLSearchParams(draft.entries);
  const known = new Set(draft.layout.split(" "));
  for (const control of controls().filter((each) => known.has(each.name))) {
    if (isTicked(control)) control.checked = kept.getAll(control.name).includes(control.value);
    else if (control.name.endsWith(".zone")) showOffset(control, kept.get(control.name));
    else if (control.type !== "hidden" || control.dataset.follows) control.value = kept.get(control.name);
  }
}

function sayNotRestored() {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
  notice.textContent = "Not all that you typed here could be brought back. Reload to try again.";
  form.prepend(notice);
}

function localOffset(text) {
  const picked = new Date(text);
  const minutes = -(isNaN(picked) ? new Date() : picked).getTimezoneOffset();
  return (minutes < 0 ? "-" : "+") + new Date(Math.abs(minutes) * 60000).toISOString().slice(11, 16);
}

function showOffset(zone, offset) {
  zone.value = offset;
  if (zone.value !== offset) zone.add(new Option(`UTC${offset}`, offset, false, true));
}

// An offset is that of this browser's time zone on the day that is picked, unless the person or a default set another.
function setOffsets(changed) {
  for (const follows of form.querySelectorAll("[data-follows]")) {
    const name = follows.dataset.follows;
    const [text, zone] = [form.elements[name].value, form.elements[`${name}.zone`]];
    if (changed === zone) follows.value = "no";
    follows.value ||= !text || zone.value === localOffset(text) ? "yes" : "no";
    if (follows.value === "yes") showOffset(zone, localOffset(text));
  }
}

function isEdited(control) {
  const drawn = control.defaultValue ?? control.querySelector("[selected]")?.value;
  return control.value !== (control.dataset.asked ?? drawn);
}

function nameTheButton() {
  const [approve, edit] = ["approve", "edit"].map((id) => document.getElementById(id));
  if (!approve || !edit) return;
  const edited = [...edit.querySelectorAll("textarea, select")].some(isEdited);
  approve.textContent = edited ? "Approve with edits" : "Approve";
  approve.value = edited ? "approve-edited" : "approve";
  if (edited) edit.open = true;
}

function update(changed) {
  setOffsets(changed);
  nameTheButton();
  // No line may be out of sight, even in a browser that does not fit a field to its text.
  for (const area of form.querySelectorAll("textarea")) {
    const lines = Math.min(area.value.split("\n").length, 16);
    if (lines > area.rows) area.rows = lines;
  }
}

async function open(isReplyToTheForm) {
  if (!isReplyToTheForm) await restoreDraft();
  update();
  if (isReplyToTheForm) saveDraft();
}

sessionStorage.removeItem(`form ${document.getElementById("decided")?.dataset.id}`);
if (form && live.dataset.stage === "pending") {
  form.autocomplete = "off"; // Or the browser would put its own, older values over the draft.
  let isShifted = false;
  form.addEventListener("keydown", (event) => (isShifted = event.shiftKey));
  form.addEventListener("beforeinput", (event) => {
    const isEnter = /^insert(LineBreak|Paragraph)$/.test(event.inputType) && !isShifted;
    if (isEnter && "line" in event.target.dataset) event.preventDefault();
  });
  form.addEventListener("input", ({ target }) => {
    update(target);
    saveDraft();
  });
  form.addEventListener("submit", (event) => form.inert && event.preventDefault());
  addEventListener("pageshow", (event) => event.persisted && open(false));
  const isPosted = "posted" in form.dataset;
  // After this, a reload or Back fetches the page, and does not press the last button again.
  if (isPosted) history.replaceState(null, "", location.href);
  open(isPosted && performance.getEntriesByType("navigation")[0]?.type === "navigate");
}
document.querySelector(".top form")?.addEventListener("submit", () => sessionStorage.clear());

const all = document.getElementById("tick-all");
if (all) {
  all.hidden = false;
  all.addEventListener("click", () => {
    const boxes = [...document.querySelectorAll("#pending .tick input")];
    const tick = boxes.some((box) => !box.checked);
    for (const box of boxes) box.checked = tick;
  });
}
