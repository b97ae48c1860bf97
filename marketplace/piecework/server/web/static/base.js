// Every page works without this script. It only adds conveniences.
"use strict";

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const isSent = form.getAttribute("aria-busy");
  if (isSent || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
  else form.setAttribute("aria-busy", "true");
});

// The back button brings a page back as it was left.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.parentElement.querySelector("code").textContent);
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
const refusal = document.querySelector("[data-refusal]");
if (refusal) history.replaceState(null, "", refusal.dataset.refusal);
(document.querySelector("[aria-invalid]") ?? refusal)?.focus();
