// Keyboard shortcuts. A decision takes a letter and then Enter, so that a stray key cannot make one.

const $ = (id) => document.getElementById(id);
const TYPING_MS = 700; // A letter that soon after another is part of a word, typed outside any field.
let armed = null;
let lastLetterAt = -Infinity;

function arm(button) {
  armed?.classList.remove("armed");
  armed = button;
  armed?.classList.add("armed");
}

function move(step) {
  if ($("up")) return $(step > 0 ? "following" : "previous")?.click();
  const links = [...document.querySelectorAll(".question")];
  const at = links.indexOf(document.activeElement.closest("li")?.querySelector(".question"));
  links[Math.max(0, Math.min(at + step, links.length - 1))]?.focus();
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  u: () => $("up")?.click(),
  x: () => document.activeElement.closest("li")?.querySelector(".tick input")?.click(),
  "/": () => $("q")?.focus(),
  c: () => $("decide")?.querySelector("textarea, select, input:not([type=hidden]), .options button")?.focus(),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const [pressed, inAWord] = [armed, event.timeStamp - lastLetterAt < TYPING_MS];
  arm(null);
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.closest(".card")) return $("send")?.click();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("textarea, select, input:not([type=checkbox])")) return key === "Escape" && target.blur();
  if (key.length === 1) lastLetterAt = event.timeStamp;
  if (key === "Enter" && pressed) {
    if (!event.repeat) pressed.click();
  } else if (key === "a" || key === "d") {
    if (!inAWord) arm($(key === "a" ? "approve" : "deny"));
  } else if (Object.hasOwn(KEYS, key) && !(inAWord && $("up"))) {
    KEYS[key]();
  } else {
    return;
  }
  event.preventDefault();
});
document.addEventListener("pointerdown", () => arm(null));

if ($("keys")) $("keys").hidden = false;
const current = document.querySelector("#queue [aria-current]");
if (current) $("queue").scrollTop = current.closest("li").offsetTop - $("queue").clientHeight / 3;
