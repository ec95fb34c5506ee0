// Draws the agent from /overview. Names come from a configuration, so they are only ever set as text.
"use strict";

const TICK_SECONDS = 2;
const POINTS = 150;
const TIMEOUT_MILLIS = 5000;
const DENSE_FROM = 19;
const LISTED_TROUBLES = 6;
const NAMED_CHANNELS = 6;
// Named counters of events that did not arrive as they came.
const LOSSES = /dead letters|unrouted|missed|datagrams dropped|refused|cut$|invalid|incomplete|undecodable|not JSON|^lost /;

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
  const text = children.map((child) => child.textContent).join("");
  if (element.textContent !== text) element.replaceChildren(...children);
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const count = (n) => (n >= 1e5 ? COMPACT.format(n) : PLAIN.format(n >= 10 ? Math.round(n) : n));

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
const isAside = (part) => isChannel(part) && part.kind !== "channel";
const family = (part) => (isChannel(part) ? "channel" : part.kind);
const rate = (part) => (part.kind === "sink" ? part.rate_out : part.rate_in);

// The topology as it is drawn. Cards and edges refer to components by their index.
let shape = "";
let cards = [];
let edges = [];

function makeCard(part, index) {
  const name = make("bdi", "name", part.name);
  name.title = part.name;
  const head = make("div", "head", make("span", "dot"), name, make("span", "type", part.type), make("span", "figure"));
  const gauge = isChannel(part) ? [make("div", "gauge", make("div", "bar", make("i", "")), make("span", ""))] : [];
  const targets = part.channels.length > NAMED_CHANNELS ? `${part.channels.length} channels` : part.channels.join(", ");
  const route = part.kind === "source" ? [make("p", "route", `to ${targets}`)] : [];
  const card = make("article", "", head, makeChart(), ...gauge, make("p", "facts"), ...route, make("p", "stuck"));
  card.id = `part-${index}`;
  return card;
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
    lanes: group.map((channel) => [channel, touching("sink", [channel])]),
  }));
}

function build(parts) {
  cards = parts.map(makeCard);
  edges = [];
  const stack = (indexes) => make("div", "stack", ...indexes.map((index) => cards[index]));
  const flows = flowsOf(parts).map(({ sources, lanes }) => {
    const canvas = makeSvg("svg", { class: "edges", "aria-hidden": true });
    // Each source has a trunk of its own, at this share of the gap, so that its edges can be told apart.
    const connect = (from, to, trunk) => edges.push({ from, to, trunk, path: canvas.appendChild(makeSvg("path")) });
    sources.forEach(([source, channels], place) => {
      channels.forEach((channel) => connect(source, channel, 0.85 - (0.7 * (place + 1)) / (sources.length + 1)));
    });
    for (const [channel, sinks] of lanes) sinks.forEach((sink) => connect(channel, sink, 0.5));
    const rows = lanes.map(([channel, sinks]) => make("div", "lane", cards[channel], stack(sinks)));
    return make("div", "flow", canvas, stack(sources.map(([source]) => source)), make("div", "lanes", ...rows));
  });
  find("#flows").replaceChildren(...flows);
  find("#flows").classList.toggle("dense", parts.length >= DENSE_FROM);
  find("#aside > div").replaceChildren(...cards.filter((_, index) => isAside(parts[index])));
  find("#aside").hidden = !parts.some(isAside);
}

function placeEdges() {
  const paths = edges.map(({ from, to, trunk, path }) => {
    const origin = path.ownerSVGElement.getBoundingClientRect();
    const [start, end] = [from, to].map((index) => cards[index].getBoundingClientRect());
    const [x0, x1] = [start.right - origin.left, end.left - origin.left];
    const [y0, y1] = [start, end].map((box) => box.top + 21 - origin.top);
    const middle = x0 + (x1 - x0) * trunk;
    const radius = Math.min(8, Math.abs(y1 - y0) / 2);
    const bend = Math.sign(y1 - y0) * radius;
    return `M${x0},${y0}H${middle - radius}q${radius},0 ${radius},${bend}V${y1 - bend}q0,${bend} ${radius},${bend}H${x1}`;
  });
  edges.forEach(({ path }, index) => path.setAttribute("d", paths[index]));
}

function factsOf(part) {
  const { backlog } = part;
  const facts = [];
  const add = (isShown, text, className = "") => isShown && facts.push(make("span", className, text));
  add(part.health === "starting" || part.health === "stopped", part.health, "warn");
  add(!isChannel(part), `${count(part.events_in + part.events_out)} ${part.kind === "sink" ? "delivered" : "accepted"}`);
  if (backlog) {
    add(true, `${count(part.rate_in)}/s in`);
    add(!isAside(part), `${count(part.rate_out)}/s out`);
    add(backlog.oldest_age_seconds !== null, `oldest ${duration(backlog.oldest_age_seconds)}`);
    add(backlog.disk_bytes !== null, `${size(backlog.disk_bytes)} on disk`, "minor");
    add(backlog.sync_seconds !== null, `sync ${count(backlog.sync_seconds * 1000)} ms`, "minor");
    add(backlog.damaged_events, `${count(backlog.damaged_events)} lost to damage`, "warn");
  }
  for (const [name, value] of Object.entries(part.gauges)) add(value, `${count(value)} ${name}`, "minor");
  for (const [name, value] of Object.entries(part.counters)) {
    add(value && part.type !== "null" && /dropped by|discarded/.test(name), `${count(value)} ${name}`, "minor");
    add(value && LOSSES.test(name), `${count(value)} ${name}`, "warn");
  }
  add(part.restarts, `${count(part.restarts)} restarts`, "warn");
  add(part.last_error, `last error ${duration(part.last_error?.age_seconds)} ago`);
  return facts;
}

function toneOf(part) {
  if (part.stuck) return "bad";
  if (part.backlog?.damaged_events || part.backlog?.fill >= 0.8 || (isAside(part) && part.backlog?.events)) return "warn";
  return part.health === "starting" || part.health === "stopped" ? "" : "good";
}

function drawCard(card, part, span) {
  card.className = `card ${family(part)} ${toneOf(part)}`;
  const waiting = part.backlog ? `${count(part.backlog.events)} waiting` : "";
  setText(find(".figure", card), isChannel(part) ? waiting : `${count(rate(part))}/s`);
  setText(find(".stuck", card), part.stuck ? `It ${part.stuck}.` : "");
  setChildren(find(".facts", card), factsOf(part));
  drawChart(find(".chart", card), part.history ?? [], span);
  if (isChannel(part)) {
    const percent = (part.backlog?.fill ?? 0) * 100;
    find(".bar", card).classList.toggle("calm", percent < 80);
    find(".bar i", card).style.width = percent ? `max(2px, ${percent}%)` : "0";
    setText(find(".gauge span", card), `${percent > 0 && percent < 0.1 ? "<0.1" : count(percent)}% full`);
  }
}

function drawTotal(id, parts, value, span) {
  const tile = find(id);
  if (!find(".chart", tile)) tile.append(makeChart(), make("div", "axis", make("span", ""), make("span", "")));
  const histories = parts.map((part) => part.history ?? []);
  const length = Math.max(0, ...histories.map((history) => history.length));
  const history = Array.from({ length }, (_, index) => sum(histories.map((it) => it.at(index - length) ?? 0)));
  const now = sum(parts.map(value));
  setText(find("b", tile), count(now));
  setText(find(".axis :first-child", tile), `last ${duration(span * TICK_SECONDS)}`);
  setText(find(".axis :last-child", tile), `peak ${count(Math.max(now, ...history))}`);
  drawChart(find(".chart", tile), history, span);
}

// Causes come before their effects: sinks, then channels, then sources.
function drawTroubles({ components, reload_error }) {
  const rank = ([, part]) => ["sink", "channel", "source"].indexOf(family(part));
  const stuck = [...components.entries()].filter(([, part]) => part.stuck).sort((a, b) => rank(a) - rank(b));
  const items = stuck.slice(0, LISTED_TROUBLES).map(([index, part]) => {
    const link = make("a", "", `${family(part)} `, make("bdi", "", part.name));
    link.href = `#part-${index}`;
    return make("li", "", link, ` ${part.stuck}.`);
  });
  if (stuck.length > items.length) items.push(make("li", "", `${stuck.length - items.length} more are marked below.`));
  if (reload_error) items.push(make("li", "", "The configuration on disk was refused, so the earlier one still runs."));
  setChildren(find("#troubles ul"), items);
  find("#troubles").hidden = !items.length;
  find("#troubles").className = `notice ${stuck.length ? "bad" : "warn"}`;
  return stuck.length;
}

let agent = "";

function setVerdict(text, tone) {
  setText(find("#verdict"), text);
  find("#verdict").className = `pill ${tone}`;
  document.title = `${tone === "good" ? "" : `${text} · `}${agent && `${agent} · `}Penstock`;
}

function draw(overview) {
  const parts = overview.components;
  const newShape = JSON.stringify(parts.map((part) => [part.kind, part.name, part.type, part.channels]));
  if (newShape !== shape) build(parts);
  shape = newShape;
  agent = overview.agent;
  find("main").hidden = false;
  setText(find("#agent"), agent);
  setText(find("#uptime"), `up ${duration(overview.uptime_seconds)}`);

  const longest = Math.max(0, ...parts.map((part) => part.history?.length ?? 0));
  const span = [30, 60].find((points) => longest <= points) ?? POINTS;
  const ofKind = (kind) => parts.filter((part) => part.kind === kind);
  drawTotal("#in", ofKind("source"), rate, span);
  drawTotal("#waiting", ofKind("channel"), (part) => part.backlog?.events ?? 0, span);
  drawTotal("#out", ofKind("sink"), rate, span);
  parts.forEach((part, index) => drawCard(cards[index], part, span));
  for (const { from, to, path } of edges) {
    const [end, channel] = (parts[from].kind === "source" ? [from, to] : [to, from]).map((index) => parts[index]);
    const isBad = end.stuck && (end.kind === "sink" || channel.stuck);
    const isMoving = rate(end) > 0 && (end.kind === "sink" || rate(channel) > 0);
    path.setAttribute("class", isBad ? "bad" : isMoving ? "moving" : "");
  }
  // Where edges share a trunk, the later one shows.
  for (const state of ["bad", "moving"]) {
    for (const path of document.querySelectorAll(`.edges .${state}`)) path.ownerSVGElement.append(path);
  }

  const stuck = drawTroubles(overview);
  if (overview.state !== "running") setVerdict(overview.state === "starting" ? "Starting" : "Stopping", "warn");
  else if (stuck) setVerdict(`${stuck} stuck`, "bad");
  else setVerdict("Healthy", "good");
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
  setVerdict("Unreachable", "bad");
}

new ResizeObserver(placeEdges).observe(find("#flows"));
refresh();
