"use strict";
// Keeps the page current. It waits while text is selected, so that an id or an error can be copied.

const REFRESH_MS = 5000;
const isSelecting = () => !getSelection().isCollapsed;

async function refresh() {
  // Not the whole address, since fetch() refuses one that has a password.
  const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(REFRESH_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isSelecting()) return;
  // The sections themselves stay, and with them the focus and how far each is scrolled.
  const sections = document.querySelectorAll("section");
  page.querySelectorAll("section").forEach((section, index) => {
    const { scrollLeft } = sections[index];
    sections[index].replaceChildren(...section.children);
    sections[index].scrollLeft = scrollLeft;
  });
  document.querySelector("header").replaceWith(page.querySelector("header"));
}

function showStale(error) {
  const note = document.getElementById("stale");
  note.hidden = false;
  note.textContent = `The daemon does not answer (${error.message}). This is the last that it showed.`;
}

async function keepCurrent() {
  if (!isSelecting()) await refresh().catch(showStale);
  setTimeout(keepCurrent, REFRESH_MS);
}

setTimeout(keepCurrent, REFRESH_MS);
