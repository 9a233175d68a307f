// One run, live: the outage clock, throughput, and a bar for each queue.

import { ask, runPath, updates } from "./api.js";
import { badge, bar, button, byId, clock, confirmed, count, element, figure, fill, pagedTable, words } from "./dom.js";
import { findingView } from "./plan.js";

const DRAW_MS = 250;
const SAMPLE_MS = 1000;
const RETRY_MS = 1000;
const MAX_SAMPLES = 600;
const ORDER = ["FAILED", "IN_PROGRESS", "PENDING", "SKIPPED", "COMPLETED"].map((status) => `QUEUE_STATUS_${status}`);

let following = new AbortController();

/** @param {Run} run */
export const isActive = (run) => ["pending", "in progress"].includes(words(run.status));

/** Draining a message is half of its move. @param {{drained_messages: string, confirmed_messages: string}} counts */
const copied = (counts) => (Number(counts.drained_messages) + Number(counts.confirmed_messages)) / 2;

/** Shows a run until it stops or another is followed. @param {Run} run @param {boolean} mayOperate */
export async function follow(run, mayOperate) {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  const view = new RunView(run, mayOperate);
  const timer = setInterval(() => view.draw(), DRAW_MS);
  while (!signal.aborted) {
    try {
      for await (const update of updates(run.id, signal)) view.take(update);
      if (!isActive(view.run)) break;
    } catch {
      view.connected = false;
    }
    await new Promise((wake) => setTimeout(wake, RETRY_MS));
  }
  clearInterval(timer);
  view.draw();
}

class RunView {
  /** @type {Map<string, QueueProgress>} */
  queues = new Map();
  /** Messages a second. @type {number[]} */
  rates = [];
  connected = true;
  changed = false;
  updatedAt = performance.now();
  title = element("div", "row");
  summary = element("div", "");
  list = pagedTable(
    ["Queue", "Status", "Progress", "Messages", "Node, or problem"],
    (/** @type {QueueProgress} */ queue) => queue.name,
    queueCells,
  );

  /** @param {Run} run @param {boolean} mayOperate */
  constructor(run, mayOperate) {
    this.run = run;
    this.mayOperate = mayOperate;
    this.sample = { at: performance.now(), copied: copied(run.counts) };
    this.interrupt = button("Interrupt…", "danger end interrupt", async () => {
      const question = `Finish the queues in flight, leave the rest of ${run.vhost} classic, and let clients back in?`;
      if (await confirmed(question, "Interrupt")) await ask(runPath(run.id, "interrupt"), {});
    });
    fill(byId("run"), element("div", "row", this.title, this.interrupt), this.summary, this.list.view);
    byId("run").hidden = false;
    this.draw();
  }

  /** @param {Update} update */
  take({ run, queues }) {
    for (const queue of queues) this.queues.set(queue.name, queue);
    Object.assign(this, {
      run,
      connected: true,
      updatedAt: performance.now(),
      changed: this.changed || queues.length > 0,
    });
  }

  measure() {
    const now = { at: performance.now(), copied: copied(this.run.counts) };
    if (!isActive(this.run) || now.at - this.sample.at < SAMPLE_MS) return;
    const rate = Math.max(0, now.copied - this.sample.copied) / ((now.at - this.sample.at) / 1000);
    this.rates = [...this.rates.slice(1 - MAX_SAMPLES), rate];
    this.sample = now;
  }

  draw() {
    this.measure();
    const { run, rates } = this;
    const { counts } = run;
    const outage = parseFloat(run.outage ?? "0") + (run.fenced ? (performance.now() - this.updatedAt) / 1000 : 0);
    this.interrupt.hidden = !this.mayOperate || !isActive(run);
    fill(
      this.title,
      element("h2", "", run.vhost),
      badge(run.status),
      element("span", "quiet", `run ${run.id}`, isActive(run) && `, ${words(run.phase)}`),
    );
    fill(
      this.summary,
      element(
        "div",
        "figures",
        figure(run.fenced ? "Outage so far" : "Outage", clock(outage)),
        figure("Queues done", `${count(counts.completed_queues)} of ${count(counts.queues)}`),
        figure("Messages moved", `${count(counts.confirmed_messages)} of ${count(counts.messages)}`),
        isActive(run) && figure("Messages a second", count(rates.at(-1) ?? 0)),
      ),
      !this.connected && element("p", "", "The coordinator does not answer. These figures are its last."),
      run.waiting_for !== "" && element("p", "", `Waiting for ${run.waiting_for}`),
      run.error !== "" && element("p", "", run.error),
      run.next_command !== "" && element("pre", "", run.next_command),
      run.verified.length > 0 && element("p", "quiet", `Verified: ${run.verified.join(", ")}`),
      ...run.kept_stages.map((stage) => element("p", "", `The stage of ${stage.queue} is kept, since ${stage.reason}`)),
      ...[...run.blockers, ...run.warnings].map(findingView),
      rates.length > 1 && chart(rates),
    );
    if (this.changed) {
      this.list.show([...this.queues.values()].toSorted((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status)));
      this.changed = false;
    }
  }
}

/** @param {QueueProgress} queue */
function queueCells(queue) {
  const status = words(queue.status);
  const progress = status === "completed" ? bar(1, 1) : bar(copied(queue), Number(queue.messages));
  const moved = `${count(queue.confirmed_messages)} of ${count(queue.messages)}`;
  return [
    queue.name,
    badge(status === "in progress" ? queue.step : status),
    progress,
    moved,
    queue.error || queue.node,
  ];
}

/** @param {string} tag @param {Record<string, string>} attributes */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {number[]} rates */
function chart(rates) {
  const [peak, end] = [Math.max(...rates), rates.length - 1];
  const points = rates.map((rate, second) => `${second},${100 - (96 * rate) / (peak || 1)}`).join(" ");
  const svg = shape("svg", { class: "chart", viewBox: `0 0 ${end} 102`, preserveAspectRatio: "none" });
  svg.append(shape("polygon", { points: `0,100 ${points} ${end},100` }), shape("polyline", { points }));
  const caption = `Throughput over ${clock(rates.length)}; the peak is ${count(peak)} messages a second`;
  return element("div", "", element("p", "quiet", caption), svg);
}
