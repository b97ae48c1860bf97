// Every page works without this script. It only adds conveniences.
"use strict";

// A form's question, with the sum or the count that it is about to act on.
function questionOf(form) {
  const currency = form.dataset.currency;
  const money = new Intl.NumberFormat("en", { style: "currency", currency, maximumFractionDigits: 6 });
  const ticked = [...form.querySelectorAll("[type=checkbox]:checked")];
  const typed = form.elements.amount?.value.trim() || form.elements.amount?.placeholder;
  const figures = {
    amount: isNaN(typed) ? typed : money.format(typed),
    count: ticked.length,
    sum: money.format(ticked.reduce((sum, box) => sum + Number(box.dataset.amount), 0)),
  };
  return form.dataset.confirm.replace(/\{(amount|count|sum)\}/g, (_, name) => figures[name]);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const isSent = form.getAttribute("aria-busy");
  if (isSent || (form.dataset.confirm && !confirm(questionOf(form)))) event.preventDefault();
  else form.setAttribute("aria-busy", "true");
});

// Sending one form must not lose what was typed into another on the same page.
{
  // They are looked up each time, since a running task's page gains forms.
  const fields = () => [...document.querySelectorAll("form[method=post] :is(textarea, [type=text]):not(.buy-item *)")];
  const keyOf = (field) => `${field.form.getAttribute("action")} ${field.name}`;
  const kept = JSON.parse(sessionStorage.getItem("typed") ?? "{}");
  sessionStorage.removeItem("typed");
  for (const field of fields().filter((each) => keyOf(each) in kept)) {
    field.value = kept[keyOf(field)];
    field.closest("details")?.setAttribute("open", "");
  }
  document.addEventListener("submit", (event) => {
    if (event.defaultPrevented) return;
    const typed = fields().filter((each) => each.form !== event.target && each.value !== each.defaultValue);
    sessionStorage.setItem("typed", JSON.stringify(Object.fromEntries(typed.map((each) => [keyOf(each), each.value]))));
  });
}

// The back button brings a page back as it was left.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const whole = button.dataset.copy && (await fetch(button.dataset.copy));
  if (whole && (!whole.ok || whole.redirected)) return location.reload();
  const text = whole ? await whole.text() : button.parentElement.querySelector("code").textContent;
  await navigator.clipboard.writeText(text);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;

// A page that shows a secret answers a form. Reloading it should not send that form again.
if (document.querySelector(".secret")) history.replaceState(null, "", document.querySelector(".back").href);

const narrow = matchMedia("(max-width: 56rem)");
function foldMenus() {
  for (const menu of document.querySelectorAll("[data-closed-when-narrow]")) menu.open = !narrow.matches;
}
narrow.addEventListener("change", foldMenus);
foldMenus();

// A refused form comes back at the address that it was sent to, which is not its page's.
const refusedAt = document.querySelector("main").dataset.refusedAt;
if (refusedAt) history.replaceState(null, "", refusedAt);
const refusal = document.querySelector("[aria-invalid], .refusal");
refusal?.closest("details")?.setAttribute("open", "");
refusal?.focus();
