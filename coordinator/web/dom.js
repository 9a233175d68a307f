// Building blocks. Strings only ever become text nodes, so no name can be read as markup.

/** @typedef {Node | string | false | undefined} Child */

const ROWS_A_PAGE = 50;

/** @type {Record<string, string>} */
const TONES = {
  ready: "good",
  passed: "good",
  completed: "good",
  migrate: "good",
  "rollback completed": "good",
  warning: "warn",
  accepted: "warn",
  skipped: "warn",
  interrupted: "warn",
  unsuitable: "warn",
  blocker: "bad",
  blocked: "bad",
  failed: "bad",
  "not ready": "bad",
  "rollback pending": "bad",
  "in progress": "busy",
  drain: "busy",
  swap: "busy",
  refill: "busy",
  release: "busy",
  clean: "busy",
};

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag @param {string} className @param {...Child} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  fill(made, ...children);
  return made;
}

/** @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const input = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {unknown} [error] Nothing clears the message. */
export function complain(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error instanceof Error ? error.message : "";
}

/** Runs what a control does, with the control off meanwhile. @param {{disabled: boolean}} control @param {() => unknown} action */
export async function act(control, action) {
  control.disabled = true;
  complain();
  try {
    await action();
  } catch (error) {
    complain(error);
  }
  control.disabled = false;
}

/** @param {string} label @param {string} className @param {() => unknown} action */
export function button(label, className, action) {
  const made = element("button", className, label);
  made.addEventListener("click", () => act(made, action));
  return made;
}

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
export function confirmed(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("question").textContent = question;
  byId("agree").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) =>
    dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true }),
  );
}

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  Object.assign(element("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} value An enum's value, such as RUN_STATUS_IN_PROGRESS. */
export const words = (value) =>
  value
    .replace(/^(\w+_STATUS|SEVERITY|VERDICT|PHASE|STEP)_/, "")
    .replaceAll("_", " ")
    .toLowerCase();
/** @param {string} value */
export const badge = (value) => element("span", `badge ${TONES[words(value)] ?? ""}`, words(value));
/** @param {string | number | undefined} number */
export const count = (number) => (number === undefined ? "unknown" : Math.round(Number(number)).toLocaleString("en"));
/** @param {string} label @param {string} value */
export const figure = (label, value) => element("div", "", element("span", "quiet", label), element("b", "", value));
/** @param {number} value @param {number} max */
export const bar = (value, max) => Object.assign(element("progress", ""), { max: Math.max(max, 1), value });

/** @param {string | undefined} bytes */
export function size(bytes) {
  if (bytes === undefined) return "unknown";
  const power = Math.min(Math.floor(Math.log2(Number(bytes) || 1) / 10), 4);
  return `${(Number(bytes) / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string | number | undefined} duration Seconds, or a duration such as "1.5s". */
export function clock(duration) {
  const seconds = parseFloat(String(duration));
  if (Number.isNaN(seconds)) return "unknown";
  return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

/** @param {Child[]} cells @param {"td" | "th"} [tag] */
const row = (cells, tag = "td") => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));

/** @param {string[]} header @param {Child[][]} rows */
export function table(header, rows) {
  return element(
    "table",
    "",
    element("thead", "", row(header, "th")),
    element("tbody", "", ...rows.map((cells) => row(cells))),
  );
}

/**
 * A table that draws one page of its items, so that thousands of them cost no more than fifty.
 * @template Item
 * @param {string[]} header @param {(item: Item) => string} name @param {(item: Item) => Child[]} cells
 */
export function pagedTable(header, name, cells) {
  /** @type {Item[]} */
  let items = [];
  let page = 0;
  const [rows, place] = [element("div", ""), element("span", "quiet end")];
  const filter = Object.assign(element("input", ""), { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const draw = (step = 0) => {
    const matching = items.filter((item) => name(item).includes(filter.value));
    page = Math.max(0, Math.min(page + step, Math.ceil(matching.length / ROWS_A_PAGE) - 1));
    const shown = matching.slice(page * ROWS_A_PAGE, (page + 1) * ROWS_A_PAGE);
    fill(rows, shown.length > 0 && table(header, shown.map(cells)));
    place.textContent = `${count(page * ROWS_A_PAGE + shown.length)} of ${count(matching.length)}`;
    controls.hidden = items.length <= ROWS_A_PAGE;
  };
  const controls = element(
    "div",
    "row",
    filter,
    place,
    button("Previous", "", () => draw(-1)),
    button("Next", "", () => draw(1)),
  );
  filter.addEventListener("input", () => draw(-page));
  return {
    view: element("div", "", controls, rows),
    /** @param {Item[]} all */
    show(all) {
      items = all;
      draw();
    },
  };
}
