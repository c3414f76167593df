"use strict";
// Everything from the service goes into the page through textContent, so it stays text.
const WINDOW_S = 30, POLL_MS = 200, STALE_MS = 1500;
const COLOURS = ["#6b7686", "#0b6bcb"], BAND = "#0b6bcb26", LIMIT = "#c21807";
const token = new URLSearchParams(location.search).get("token");
const $ = id => document.getElementById(id);
let about = null, service = null, points = [], count = 0, heardAt = performance.now();

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

const shown = value => String(Number(value.toPrecision(4)));
const colourOf = (chart, line) => COLOURS[Object.keys(chart.lines).length > 1 ? line : 1];

function build() {
  $("charts").replaceChildren(...about.charts.map(chart => {
    const keys = Object.keys(chart.lines).map((name, line) => [`━ ${name}`, colourOf(chart, line)]);
    if (chart.band.length) keys.push(["▇ bound", "#8db9e6"]);
    if (chart.limits.length) keys.push(["╍ trip level", LIMIT]);
    const title = element("b", chart.title.replaceAll("_", " ") + (chart.unit && ` (${chart.unit})`));
    const caption = element("figcaption", "", title, ...keys.map(([name, colour]) => {
      const key = element("span", name);
      key.style.color = colour;
      return key;
    }));
    chart.canvas = element("canvas", "");
    return element("figure", "", caption, chart.canvas);
  }));
  $("fields").replaceChildren(...Object.entries(about.ranges).map(([name, [min, max]]) => {
    const input = Object.assign(element("input", ""), {name, min, max, type: "number", step: "any"});
    input.title = `${min} to ${max}`;
    return element("label", name, input);
  }));
}

function draw(chart) {
  const {canvas} = chart, width = canvas.clientWidth, height = canvas.clientHeight;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  if (!points.length) return;
  const pen = canvas.getContext("2d"), series = (points[0].length - 1) / 2;
  const least = (point, n) => point[1 + n], greatest = (point, n) => point[1 + series + n];
  const numbers = [...Object.values(chart.lines), ...chart.band];
  const values = points.flatMap(p => numbers.flatMap(n => [least(p, n), greatest(p, n)])).filter(v => v !== null);
  let low = values.reduce((a, b) => Math.min(a, b), 0), high = values.reduce((a, b) => Math.max(a, b), 0);
  high = Math.max(high, ...chart.limits, low + 1e-3);
  const rough = (high - low) / 4, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  [low, high] = [step * Math.floor(low / step), step * Math.ceil(high / step + 0.01)];
  const end = Math.max(points.at(-1)[0], WINDOW_S);
  const x = time => 46 + (width - 54) * (1 + (time - end) / WINDOW_S);
  const y = value => 8 + (height - 26) * (high - value) / (high - low);
  const rule = (value, colour, dashes) => {
    pen.strokeStyle = colour;
    pen.setLineDash(dashes);
    pen.stroke(new Path2D(`M46 ${y(value)}H${width - 8}`));
    pen.setLineDash([]);
  };

  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, {font: "11px system-ui", fillStyle: "#5b6676", textAlign: "right", lineJoin: "round"});
  for (let n = Math.round(low / step); n <= Math.round(high / step); n++) {
    rule(n * step, "#e6eaf0", []);
    pen.fillText(shown(n * step), 42, y(n * step) + 4);
  }
  for (let time = 10 * Math.ceil((end - WINDOW_S) / 10); time <= end; time += 10) {
    pen.fillText(`${time} s`, x(time) + 8, height - 2);
  }
  chart.limits.forEach(limit => rule(limit, LIMIT, [5, 4]));
  if (chart.band.length) {
    const [under, over] = chart.band, area = new Path2D();
    points.forEach((point, n) => {
      const [top, bottom] = [greatest(point, over), least(point, under)];
      const left = x(point[0]), right = x(Math.min(points[n + 1]?.[0] ?? point[0], point[0] + 0.2));
      if (top !== null && bottom !== null) area.rect(left, y(top), right - left, y(bottom) - y(top));
    });
    pen.fillStyle = BAND;
    pen.fill(area);
  }
  Object.values(chart.lines).forEach((number, line) => {
    const path = new Path2D();
    let last = -Infinity;
    for (const point of points) {
      if (least(point, number) === null) continue;
      // A gap in the data stays a gap.
      path[point[0] - last > 1.1 ? "moveTo" : "lineTo"](x(point[0]), y(least(point, number)));
      path.lineTo(x(point[0]), y(greatest(point, number)));
      last = point[0];
    }
    Object.assign(pen, {strokeStyle: colourOf(chart, line), lineWidth: 1.5});
    pen.stroke(path);
  });
}

function showStale(why) {
  document.body.className = "stale";
  document.title = $("state").textContent = "STALE: NO LIVE DATA";
  const last = service ? ` Last seen: ${service.state_text}.` : "";
  $("detail").textContent = `The rig's state is unknown: ${why}.${last}`;
}

function list(id, rows) {
  const key = JSON.stringify(rows);
  if ($(id).dataset.key === key) return;
  $(id).dataset.key = key;
  $(id).replaceChildren(...rows.reverse().map(([when, text]) => element("li", "", element("time", when), text)));
}

function show(view) {
  if (view.about) {
    [about, points] = [view.about, []];
    build();
  }
  // The confirmation of a stop must not outlive the next arming.
  if (view.status?.state === "running" && service && service.state !== "running") $("reply").hidden = true;
  [service, count] = [view.status, view.count];
  points.push(...view.points);
  points = points.filter(point => point[0] >= points.at(-1)[0] - WINDOW_S);
  $("warning").hidden = Boolean(view.stale) || !view.warning;
  $("warning").textContent = view.warning;
  list("events", view.events.map(e => [`${e.time_s.toFixed(2)} s`, `${e.text} → ${e.reaction.replace("_", " ")}`]));
  list("history", view.history.map(e => [e.time.slice(0, 16).replace("T", " "), `${e.action} ${e.id ?? "base only"} ${e.detail}`]));
  if (view.stale || !service) return showStale(view.stale);

  document.body.className = service.state;
  document.title = $("state").textContent = service.state_text;
  $("detail").textContent = `${service.residual_text} · ${service.evidence} drives on ${about.target}`;
  const facts = {
    rig: about.rig, trace: about.trace, policy: service.policy ?? "none", time: `${service.time_s.toFixed(1)} s`,
    "mean error": service.mae === null ? "–" : shown(service.mae), timing: service.timing_text,
  };
  $("facts").replaceChildren(...Object.entries(facts).flatMap(([name, text]) => [element("dt", name), element("dd", text)]));
  for (const input of $("fields").querySelectorAll("input")) input.placeholder = service.values[input.name] ?? "trace";
  about.charts.forEach(draw);
}

async function request(path, query, options) {
  const response = await fetch(`${path}?${new URLSearchParams({token, ...query})}`, options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.text);
  return body;
}

async function poll() {
  try {
    show(await request("/view", {run: about?.run ?? "", since: count}, {signal: AbortSignal.timeout(5000)}));
    heardAt = performance.now();
  } catch {
    // The watch below raises the sign, and does so for a request that hangs too.
  }
  setTimeout(poll, POLL_MS);
}

async function act(action, body = {}) {
  Object.assign($("reply"), {hidden: false, className: "", textContent: "Sent; not yet confirmed…"});
  try {
    const options = {method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(30000)};
    $("reply").textContent = (await request(`/${action}`, {}, options)).text;
    return true;
  } catch (error) {
    const advice = action.endsWith("stop") ? " Use the wired emergency stop." : "";
    Object.assign($("reply"), {className: "failed", textContent: `NOT DONE: ${error.message}${advice}`});
    return false;
  }
}

for (const action of ["estop", "stop", "revert"]) $(action).onclick = () => act(action);
$("rollback").onclick = () => act("rollback", {policy: service?.policy});
$("changes").onsubmit = async event => {
  event.preventDefault();
  const given = [...new FormData(event.target)].filter(([, value]) => value !== "");
  if (await act("change", Object.fromEntries(given.map(([name, value]) => [name, Number(value)])))) event.target.reset();
};
setInterval(() => performance.now() - heardAt > STALE_MS && showStale("the dashboard is not answering"), POLL_MS);
poll();
