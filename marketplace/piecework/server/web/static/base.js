// Every page works without this script. It only smooths things.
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

const narrow = matchMedia("(max-width: 56rem)");
function foldMenus() {
  for (const menu of document.querySelectorAll("[data-closed-when-narrow]")) menu.open = !narrow.matches;
}
narrow.addEventListener("change", foldMenus);
foldMenus();

(document.querySelector("[aria-invalid]") ?? document.querySelector("[data-refusal]"))?.focus();
