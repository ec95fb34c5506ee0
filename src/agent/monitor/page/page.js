// Draws the agent from /overview. Names come from a configuration, so they are only ever set as text.
"use strict";

const TICK_SECONDS = 2;
const POINTS = 150;
const TIMEOUT_MILLIS = 5000;
const DENSE_FROM = 19;
// One for each source of a flow. None is near red or amber.
const HUES = [210, 285, 165, 320, 250, 110, 190];
// Metrics that a card shows in another form, or that are only of interest over time.
const UNSHOWN = ["unread bytes", "unread events", "events read", "events sent", "events written", "events logged", "connections", "empty polls", "ms sending", "ms fetching", "ms committing"];

const find = (selector, within = document) => within.querySelector(selector);
const sum = (values) => values.reduce((a, b) => a + b, 0);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function makeSvg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Text that has not changed keeps its selection, and is not announced again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function setChildren(element, children) {
  const shape = (elements) => Array.from(elements, (it) => it.outerHTML).join("");
  if (shape(element.children) !== shape(children)) element.replaceChildren(...children);
}

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const count = (n) => PLAIN.format(n >= 10 ? Math.round(n) : n);
const counted = (n, singular, plural) => `${count(n)} ${n === 1 ? singular : plural}`;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
// Keys and commands come between backquotes.
const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? make("code", "", piece) : piece));

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${count(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

function makeChart() {
  const attributes = { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  return makeSvg("svg", attributes, makeSvg("polygon"), makeSvg("polyline"));
}

// The newest point is at the right edge, and `span` points fill the width.
function drawChart(chart, history, span) {
  const top = Math.max(1, ...history) * 1.1;
  const x = (index) => (100 - ((history.length - 1 - index) / (span - 1)) * 100).toFixed(2);
  const points = history.map((value, index) => `${x(index)},${(100 - (value / top) * 100).toFixed(1)}`).join(" ");
  find("polyline", chart).setAttribute("points", points);
  find("polygon", chart).setAttribute("points", history.length ? `${x(0)},100 ${points} 100,100` : "");
}

const isChannel = (part) => part.kind !== "source" && part.kind !== "sink";
const isAside = (part) => isChannel(part) && part.kind !== "channel" && part.kind !== "reader";
const family = (part) => (isChannel(part) && part.kind !== "reader" ? "channel" : part.kind);
const rate = (part) => (part.kind === "sink" ? part.rate_out : part.rate_in);

// The topology as it is drawn. Cards and edges refer to components by their index.
let shape = "";
let cards = [];
let edges = [];

// It follows from the name, so a link stays right when a reload adds or removes components.
const idOf = (part) => `${part.kind}-${encodeURIComponent(part.name)}`;

function makeCard(part, index, parts) {
  const head = make("div", "head", make("span", "dot"), make("bdi", "name", part.name), make("span", "type", part.type), make("span", "figure"));
  const gauge = isChannel(part) ? [make("div", "gauge", make("div", "bar", make("i", "")), make("span", ""))] : [];
  const feeds = (source) => part.kind === "channel" && source.kind === "source" && source.channels.includes(part.name);
  const feeders = parts.filter(feeds).map((source) => source.name);
  const route = part.kind === "source" ? `to ${part.channels.join(", ")}` : feeders.length > 1 ? `from ${feeders.join(", ")}` : "";
  const card = make("article", `card ${family(part)}`, head, makeChart(), ...gauge, make("p", "facts"), make("p", "route", route), make("div", "notes"));
  Object.assign(card, { id: idOf(part), tabIndex: 0 });
  for (const event of ["pointerenter", "focus"]) card.addEventListener(event, () => trace(index));
  for (const event of ["pointerleave", "blur"]) card.addEventListener(event, () => trace(null));
  return card;
}

// Fades the lines that do not touch this card.
function trace(index) {
  for (const { from, to, path } of edges) path.classList.toggle("traced", from === index || to === index);
  for (const canvas of document.querySelectorAll(".edges")) canvas.classList.toggle("tracing", Boolean(find(".traced", canvas)));
}

// The browser's own `:target` is lost when the cards are made anew.
function markTarget() {
  cards.forEach((card) => card.classList.toggle("target", location.hash === `#${card.id}`));
}

// Channels that share a source are one flow, with all their sources and sinks.
function flowsOf(parts) {
  const indexes = (kind) => [...parts.keys()].filter((index) => parts[index].kind === kind);
  const channels = new Map(indexes("channel").map((index) => [parts[index].name, index]));
  const channelsOf = (index) => parts[index].channels.map((name) => channels.get(name));
  let groups = [...channels.values()].map((channel) => [channel]);
  for (const source of indexes("source")) {
    const fed = groups.filter((group) => channelsOf(source).some((channel) => group.includes(channel)));
    groups = [...groups.filter((group) => !fed.includes(group)), fed.flat().sort((a, b) => a - b)];
  }
  const touching = (kind, group) => indexes(kind).filter((index) => channelsOf(index).some((it) => group.includes(it)));
  return groups.sort((a, b) => a[0] - b[0]).map((group) => ({
    sources: touching("source", group).map((source) => [source, channelsOf(source)]),
    // A reader has a lane of its own, below its channel's.
    lanes: group.flatMap((channel) => {
      const [readers, sinks] = [touching("reader", [channel]), touching("sink", [channel])];
      const sinksOf = (reader) => sinks.filter((sink) => parts[sink].reader === parts[reader].reader);
      const lanes = readers.map((reader) => [reader, sinksOf(reader)]);
      return [[channel, sinks.filter((sink) => !lanes.some(([, own]) => own.includes(sink)))], ...lanes];
    }),
  }));
}

function build(parts) {
  cards = parts.map(makeCard);
  edges = [];
  const stack = (indexes) => make("div", "stack", ...indexes.map((index) => cards[index]));
  const flows = flowsOf(parts).map(({ sources, lanes }) => {
    const canvas = makeSvg("svg", { class: "edges", "aria-hidden": true });
    // Each source has a trunk of its own, at a share of the gap, and its own height on a channel's card.
    const connect = (from, to, trunk, landing) => edges.push({ from, to, trunk, landing, path: canvas.appendChild(makeSvg("path")) });
    sources.forEach(([source, channels], place) => {
      const first = edges.length;
      for (const channel of channels) {
        const feeders = sources.filter(([, fed]) => fed.includes(channel)).map(([feeder]) => feeder);
        const landing = feeders.length > 1 ? feeders.indexOf(source) / (feeders.length - 1) : 0;
        connect(source, channel, 0.1 + (0.8 * (place + 1)) / (sources.length + 1), landing);
      }
      for (const element of sources.length > 1 ? [cards[source], ...edges.slice(first).map((edge) => edge.path)] : []) {
        element.classList.add("hued");
        element.style.setProperty("--hue", HUES[place % HUES.length]);
      }
    });
    for (const [channel, sinks] of lanes) sinks.forEach((sink) => connect(channel, sink, 0.5, 0));
    const rows = lanes.map(([channel, sinks]) => make("div", "lane", cards[channel], stack(sinks)));
    return make("div", "flow", canvas, stack(sources.map(([source]) => source)), make("div", "lanes", ...rows));
  });
  find("#flows").replaceChildren(...flows);
  find("#flows").classList.toggle("dense", parts.length >= DENSE_FROM);
  find("#aside > div").replaceChildren(...cards.filter((_, index) => isAside(parts[index])));
  find("#aside").hidden = !parts.some(isAside);
  markTarget();
}

function placeEdges() {
  const paths = edges.map(({ from, to, trunk, landing, path }) => {
    const origin = path.ownerSVGElement.getBoundingClientRect();
    const [start, end] = [from, to].map((index) => cards[index].getBoundingClientRect());
    const [x0, x1] = [start.right - origin.left, end.left - origin.left];
    const [y0, y1] = [start.top, end.top + landing * (end.height - 32)].map((top) => top + 18 - origin.top);
    const middle = x0 + (x1 - x0) * trunk;
    const radius = Math.min(6, Math.abs(y1 - y0) / 2);
    const bend = Math.sign(y1 - y0) * radius;
    return `M${x0},${y0}H${middle - radius}q${radius},0 ${radius},${bend}V${y1 - bend}q0,${bend} ${radius},${bend}H${x1}`;
  });
  edges.forEach(({ path }, index) => path.setAttribute("d", paths[index]));
}

function factsOf(part) {
  const { backlog } = part;
  const facts = [];
  const add = (isShown, text, className = "") => isShown && facts.push(make("span", className, text));
  add(part.health === "starting" || part.health === "stopped", part.health);
  add(!isChannel(part) && part.type !== "null", `${count(part.events_in + part.events_out)} ${part.kind === "sink" ? "delivered" : "accepted"}`);
  add("unread bytes" in part.gauges, `lag ${size(part.gauges["unread bytes"])}`);
  add("unread events" in part.gauges, `lag ${counted(part.gauges["unread events"], "event", "events")}`);
  if (backlog) {
    add(part.kind !== "leftover" && part.kind !== "reader", `${count(part.rate_in)}/s in`);
    add(!isAside(part), `${count(part.rate_out)}/s out`);
    add(backlog.oldest_age_seconds !== null, `oldest ${duration(backlog.oldest_age_seconds)}`);
    add(backlog.history, `history of ${duration(backlog.history?.age_seconds)} in ${size(backlog.history?.bytes)}`);
    add(backlog.disk_bytes !== null, `${size(backlog.disk_bytes)} on disk`);
    add(backlog.disk_free_bytes !== null, `${size(backlog.disk_free_bytes)} free`);
    add(backlog.sync_seconds !== null, `sync ${count(backlog.sync_seconds * 1000)} ms`);
    add(backlog.damaged_events, `${count(backlog.damaged_events)} lost to damage`);
  }
  for (const [name, value] of Object.entries({ ...part.gauges, ...part.counters })) {
    add(value && !UNSHOWN.includes(name), counted(value, part.singulars?.[name], name));
  }
  add(part.restarts, counted(part.restarts, "restart", "restarts"));
  add(part.last_error && !part.stuck, `last error ${duration(part.last_error?.age_seconds)} ago`);
  return facts;
}

// What the agent says of a component. The page makes no judgement of its own.
function notesOf({ stuck, cause, warnings, advice }) {
  const notes = warnings.map((text) => ({ level: "amber", text }));
  if (stuck) notes.unshift({ level: "red", text: cause ? `${stuck}: ${cause.text}` : stuck, cause });
  return advice ? [...notes, { level: "", text: advice }] : notes;
}

function drawCard(card, part, span) {
  const isRunning = part.health !== "starting" && part.health !== "stopped";
  for (const level of ["green", "amber", "red"]) card.classList.toggle(level, part.level === level && (isRunning || level !== "green"));
  const waiting = part.backlog ? `${count(part.backlog.events)} waiting` : "";
  setText(find(".figure", card), isChannel(part) ? waiting : `${count(rate(part))}/s`);
  setChildren(find(".notes", card), notesOf(part).map(({ level, text }) => make("p", level, ...withCode(`It ${text}.`))));
  setChildren(find(".facts", card), factsOf(part));
  drawChart(find(".chart", card), part.history ?? [], span);
  if (isChannel(part)) {
    const isDiskFull = part.cause?.kind === "disk_full";
    const percent = isDiskFull ? 100 : (part.backlog?.fill ?? 0) * 100;
    find(".gauge", card).hidden = isAside(part) && !isDiskFull;
    find(".bar", card).classList.toggle("high", percent >= 80);
    find(".bar i", card).style.width = percent ? `max(2px, ${percent}%)` : "0";
    setText(find(".gauge span", card), isDiskFull ? "disk full" : `${percent > 0 && percent < 0.1 ? "<0.1" : count(percent)}% full`);
  }
}

function drawTotal(id, now, per, exact, history, span) {
  const tile = find(id);
  if (!find(".chart", tile)) tile.append(makeChart(), make("div", "axis", make("span", ""), make("span", "")));
  setText(find("b", tile), count(now));
  setText(find(".unit", tile), `${now === 1 ? "event" : "events"}${per}`);
  setText(find(".exact", tile), exact);
  setText(find(".axis :first-child", tile), `last ${duration(span * TICK_SECONDS)}`);
  setText(find(".axis :last-child", tile), `peak ${count(Math.max(now, ...history))}`);
  drawChart(find(".chart", tile), history, span);
}

function drawTotals({ components, totals }, span) {
  const total = (kind, value) => sum(components.filter((part) => part.kind === kind).map(value));
  const history = (column) => (totals.history ?? []).map((point) => point[column]);
  const backlog = (field) => total("channel", (part) => part.backlog?.[field] ?? 0);
  drawTotal("#in", total("source", rate), "/s", `${count(totals.accepted)} since the start`, history(0), span);
  drawTotal("#waiting", backlog("events"), "", size(backlog("bytes")), history(1), span);
  drawTotal("#out", total("sink", rate), "/s", `${count(totals.delivered)} since the start`, history(2), span);
}

// Every component with a problem is named. Those with the same one share an item, and causes come
// before their effects.
function drawProblems({ components, reload_error, level }) {
  const groups = new Map();
  for (const part of components) {
    for (const note of notesOf(part).filter((it) => it.level)) {
      const key = `${family(part)} ${note.text}`;
      if (!groups.has(key)) groups.set(key, { ...note, parts: [] });
      groups.get(key).parts.push(part);
    }
  }
  const rank = ({ level, cause, parts }) =>
    (level === "red" ? 0 : 8) + (cause && cause.kind !== "channel_full" ? 0 : 4) + ["sink", "reader", "channel", "source"].indexOf(family(parts[0]));
  const items = [...groups.values()].sort((a, b) => rank(a) - rank(b)).map(({ level, text, cause, parts }) => {
    const kind = family(parts[0]);
    const link = (part, ...words) => Object.assign(make("a", "", ...words, make("bdi", "", part.name)), { href: `#${idOf(part)}` });
    const remedy = cause?.remedy ? [make("p", "remedy", ...withCode(sentence(cause.remedy)))] : [];
    if (parts.length === 1) return make("li", level, link(parts[0], `${kind} `), ...withCode(` ${text}.`), ...remedy);
    const names = make("p", "", ...parts.flatMap((part) => [", ", link(part)]).slice(1));
    return make("li", level, `Each of these ${parts.length} ${kind}s ${text}.`, ...remedy, names);
  });
  if (reload_error) items.push(make("li", "amber", "The configuration on disk was refused, so the earlier one still runs."));
  setChildren(find("#problems ul"), items);
  find("#problems").hidden = !items.length;
  find("#problems").className = `notice ${level}`;
}

let agent = "";

function setVerdict(text, tone) {
  setText(find("#verdict"), text);
  find("#verdict").className = `pill ${tone}`;
  document.title = `${tone === "green" ? "" : `${text} · `}${agent && `${agent} · `}Penstock`;
}

function draw(overview) {
  const parts = overview.components;
  const newShape = JSON.stringify(parts.map((part) => [part.kind, part.name, part.type, part.channels, part.reader]));
  if (newShape !== shape) build(parts);
  shape = newShape;
  agent = overview.agent;
  find("main").hidden = false;
  setText(find("#agent"), agent);
  setText(find("#uptime"), `up ${duration(overview.uptime_seconds)}`);

  const span = [30, 60].find((points) => (overview.totals.history?.length ?? 0) <= points) ?? POINTS;
  drawTotals(overview, span);
  parts.forEach((part, index) => drawCard(cards[index], part, span));
  for (const { from, to, path } of edges) {
    const [end, channel] = (parts[from].kind === "source" ? [from, to] : [to, from]).map((index) => parts[index]);
    const isStuck = Boolean(end.stuck && (end.kind === "sink" || channel.stuck));
    path.classList.toggle("red", isStuck);
    path.classList.toggle("moving", !isStuck && rate(end) > 0 && (end.kind === "sink" || rate(channel) > 0));
  }
  // Where edges share a trunk, the later one shows.
  for (const path of [".red", ".moving"].flatMap((state) => [...document.querySelectorAll(`.edges ${state}`)])) path.ownerSVGElement.append(path);

  drawProblems(overview);
  const { level, state } = overview;
  if (level === "red") setVerdict("Unhealthy", level);
  else if (state !== "running") setVerdict(state === "starting" ? "Starting" : "Stopping", "");
  else setVerdict(level === "amber" ? "Needs attention" : "Healthy", level);
  placeEdges();
}

let answeredAt = null;

async function refresh() {
  const overview = await fetch("overview", { signal: AbortSignal.timeout(TIMEOUT_MILLIS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(refresh, TICK_SECONDS * 1000);
  document.body.classList.toggle("stale", !overview);
  find("#unreachable").hidden = Boolean(overview);
  if (overview) {
    answeredAt = new Date();
    return draw(overview);
  }
  const since = answeredAt ? ` The figures below are from ${answeredAt.toLocaleTimeString()}.` : "";
  setText(find("#unreachable"), `The agent is not answering.${since} This page keeps trying.`);
  setText(find("#uptime"), "");
  setVerdict("Unreachable", "red");
}

addEventListener("hashchange", markTarget);
new ResizeObserver(placeEdges).observe(find("#flows"));
refresh();
