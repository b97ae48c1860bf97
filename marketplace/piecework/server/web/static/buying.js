// Keeps a running task's page up to date. It long-polls the server.
(() => {
  const PAUSE_MS = 250;
  const LONGEST_PAUSE_MS = 15_000;
  const progress = document.querySelector("#progress[data-follow]");
  const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
  const shown = () => new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));

  // What was typed, what had the focus and how far things were scrolled all stay.
  function replace(part, fresh) {
    const focused = document.activeElement;
    const scrolled = [...part.querySelectorAll("[id][tabindex]")].map((box) => [box.id, box.scrollLeft, box.scrollTop]);
    for (const each of fresh.querySelectorAll("[data-kept]")) {
      const old = document.getElementById(each.id);
      if (old?.dataset.kept === each.dataset.kept) each.replaceWith(old);
    }
    part.replaceWith(fresh);
    for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
    if (document.activeElement !== focused) document.getElementById(focused.id)?.focus({ preventScroll: true });
    for (const button of fresh.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
  }

  // Returns the address to ask next, if the task is still running.
  function update(page) {
    const news = page.getElementById("progress");
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh.dataset.live !== part.dataset.live) replace(part, fresh);
    }
    document.querySelector(".purse").textContent = page.querySelector(".purse").textContent;
    if (progress.textContent !== news.textContent) progress.textContent = news.textContent;
    return news.dataset.follow;
  }

  async function follow(address) {
    for (let ms = PAUSE_MS; address; await pause(ms)) {
      // A browser has few connections to a host, and tabs in the background must not use them up.
      if (document.hidden) await shown();
      const answer = await fetch(address).catch(() => null);
      if (answer?.redirected || answer?.status === 403) return location.assign(address.split("?")[0]);
      const html = answer?.ok && (await answer.text().catch(() => null));
      if (html) address = update(new DOMParser().parseFromString(html, "text/html"));
      ms = html ? PAUSE_MS : Math.min(2 * ms, LONGEST_PAUSE_MS);
    }
  }

  if (progress) follow(progress.dataset.follow);
})();

// Shows each running step's latest progress line and its text so far.
(() => {
  const card = document.querySelector("#live[data-events]");
  if (!card) return;
  const OPEN = ["pending", "executing", "verifying", "input_required"];
  const steps = new Map();
  let source, lastId = 0;

  function partsOf({ step, agent }) {
    if (!steps.has(step)) {
      const box = card.querySelector("template").content.firstElementChild.cloneNode(true);
      box.firstElementChild.textContent = agent;
      card.querySelector(".stack").append(box);
      steps.set(step, box);
    }
    return steps.get(step).children;
  }

  function remove({ step }) {
    steps.get(step)?.remove();
    steps.delete(step);
  }

  const handlers = {
    progress: (event) => (partsOf(event)[0].textContent = `${event.agent}: ${event.message}`),
    delta: (event) => partsOf(event)[1].append(event.text),
    reset: remove,
    step: (event) => OPEN.includes(event.status) || remove(event),
    task: (event) => [...OPEN, "planning"].includes(event.status) || stop(),
  };

  function connect() {
    source?.close();
    if (document.hidden) return; // As above, a tab in the background holds no connection.
    source = new EventSource(`${card.dataset.events}?after=${lastId}`);
    for (const [type, handle] of Object.entries(handlers)) {
      source.addEventListener(type, ({ data, lastEventId }) => {
        lastId = lastEventId;
        handle(JSON.parse(data));
        card.hidden = !steps.size;
      });
    }
  }

  function stop() {
    source.close();
    document.removeEventListener("visibilitychange", connect);
  }

  document.addEventListener("visibilitychange", connect);
  connect();
})();

// Adds and removes the boxes of a list's items. The last box is emptied rather than removed.
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-add-item], [data-remove-item]")) return;
  const list = target.closest(".buy-items");
  const items = () => [...list.querySelectorAll(".buy-item")];
  const removed = target.closest(".buy-item");
  if (!removed || items().length === 1) {
    const added = items().at(-1).cloneNode(true);
    added.querySelector("textarea").value = "";
    items().at(-1).after(added);
  }
  removed?.remove();
  items().forEach((item, index) => {
    for (const each of item.children) each.ariaLabel = each.ariaLabel.replace(/\d+$/, index + 1);
  });
  items().at(-1).querySelector("textarea").focus({ preventScroll: true });
});

// A form that is too large is refused unread, and what was typed in it would be lost.
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".buy-control [type=file]")) return;
  const MOST_MIB = 15;
  const pickers = [...target.form.querySelectorAll("[type=file]")];
  const bytes = pickers.flatMap((picker) => [...picker.files]).reduce((sum, file) => sum + file.size, 0);
  for (const picker of pickers) picker.setCustomValidity("");
  if (bytes > MOST_MIB * 2 ** 20) target.setCustomValidity(`This form takes ${MOST_MIB} MiB of files. Send larger ones through the API.`);
  target.reportValidity();
});
