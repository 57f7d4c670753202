// Keeps what is typed across Back and a sign-in, and fills in what only the browser knows.

const form = document.getElementById("decide");
const draft = `draft ${document.getElementById("live")?.dataset.id}`;
const fields = [...(form?.querySelectorAll("textarea, select, input:not([type=hidden])") ?? [])];
const keyOf = (field) => (/radio|checkbox/.test(field.type) ? `${field.name}=${field.value}` : field.name);
const stateOf = (field) => (/radio|checkbox/.test(field.type) ? "checked" : "value");

function isChanged(field) {
  if (field.tagName === "SELECT") return !field.selectedOptions[0]?.defaultSelected;
  return stateOf(field) === "checked" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
}

// The offset of this browser's time zone on the day that is picked, until the person picks another.
function setZones() {
  for (const zone of document.querySelectorAll("select[data-local]")) {
    const picked = new Date(document.getElementById(zone.dataset.local).value);
    const minutes = -(isNaN(picked) ? new Date() : picked).getTimezoneOffset();
    const digits = new Date(Math.abs(minutes) * 60000).toISOString().slice(11, 16);
    zone.value = (minutes < 0 ? "-" : "+") + digits;
  }
}

function nameTheButton() {
  const approve = document.getElementById("approve");
  if (!approve || !document.getElementById("edit")) return;
  const edited = fields.some((field) => field.closest("#edit") && isChanged(field));
  approve.textContent = edited ? "Approve with edits" : "Approve";
  approve.value = edited ? "approve-edited" : "approve";
  if (edited) document.getElementById("edit").open = true;
}

sessionStorage.removeItem(`draft ${document.getElementById("decided")?.dataset.id}`);
if (form) {
  // Restore a draft only for a waiting pause. A page that shows a form's errors already has the typed text.
  const keeps = document.getElementById("live").dataset.stage === "pending";
  const kept = keeps && !document.querySelector("[role=alert]") && JSON.parse(sessionStorage.getItem(draft));
  for (const field of fields.filter((each) => kept && keyOf(each) in kept)) {
    field[stateOf(field)] = kept[keyOf(field)];
    delete field.dataset.local;
  }
  form.addEventListener("input", ({ target }) => {
    delete target.dataset.local;
    setZones();
    nameTheButton();
    const changed = fields.filter(isChanged).map((field) => [keyOf(field), field[stateOf(field)]]);
    if (keeps) sessionStorage.setItem(draft, JSON.stringify(Object.fromEntries(changed)));
  });
  setZones();
  nameTheButton();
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
