// A button with `data-tick` ticks the boxes of its form that match that selector, and no others.
for (const button of document.querySelectorAll("[data-tick]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    for (const box of button.form.querySelectorAll("[type=checkbox]")) {
      box.checked = box.matches(button.dataset.tick);
    }
  });
}
