// Draws /metrics.

import { count, duration, percent } from "./format.js";

const HISTORY_SAMPLES = 60;

const speeds = [];
const loads = [];
let previous = null;

// From each name, less its prefix, to the values of its series in order.
function parse(text) {
  const series = new Map();
  for (const [, name, value] of text.matchAll(/^moat:(\w+)(?:\{.*\})? (\S+)$/gm)) {
    series.set(name, [...(series.get(name) ?? []), Number(value)]);
  }
  return series;
}

function show(id, figure, ...notes) {
  const card = document.getElementById(id);
  card.querySelector("b").textContent = figure;
  card.querySelector(".note").textContent = notes.filter(Boolean).join("\n");
  return card;
}

function plot(card, samples, sample) {
  if (samples.push(sample) > HISTORY_SAMPLES) samples.shift();
  const top = Math.max(1, ...samples);
  const x = (index) => 100 - (100 * (samples.length - 1 - index)) / (HISTORY_SAMPLES - 1);
  const points = samples.map((value, index) => `${x(index)},${100 - (100 * value) / top}`).join(" ");
  card.querySelector("polyline").setAttribute("points", points);
  card.querySelector("polygon").setAttribute("points", `${x(0)},100 ${points} 100,100`);
}

function fillBar(card, ...shares) {
  card.querySelectorAll(".bar i").forEach((part, index) => (part.style.width = `${100 * shares[index]}%`));
}

function drawSpeed(value) {
  const now = { seconds: performance.now() / 1000, tokens: value("generation_tokens_total") };
  // A restart sets the counter back.
  const speed = previous ? Math.max(0, now.tokens - previous.tokens) / (now.seconds - previous.seconds) : 0;
  previous = now;
  const replies = value("time_to_first_token_seconds_count");
  const wait = replies > 0 && `Mean time to first token: ${duration(value("time_to_first_token_seconds_sum") / replies)}`;
  plot(show("speed", count(speed), wait || "No replies yet"), speeds, speed);
}

function drawLoad(value) {
  const running = value("num_requests_running");
  const note = `${count(value("num_requests_waiting"))} waiting · ${count(value("request_success_total"))} finished`;
  plot(show("load", count(running), note), loads, running);
}

function drawMemory(value) {
  const [pages, states, gpuBytes] = ["kv_cache_pages", "recurrent_states", "gpu_memory_used_bytes"].map(value);
  const used = value("kv_cache_usage_perc");
  const cached = value("kv_cache_cached_pages") / Math.max(pages, 1);
  const card = show(
    "memory",
    percent(used),
    `Prefixes keep ${percent(cached)} of ${count(pages)} pages`,
    states > 0 && `${count(value("recurrent_free_states"))} of ${count(states)} recurrent states free`,
    gpuBytes > 0 && `${(gpuBytes / 2 ** 30).toFixed(1)} GiB of GPU memory in all`,
  );
  fillBar(card, used, cached);
}

function drawHits(value) {
  const [hits, queries] = ["prefix_cache_hits_total", "prefix_cache_queries_total"].map(value);
  const share = hits / Math.max(queries, 1);
  fillBar(show("hits", queries > 0 ? percent(share) : "–", `${count(hits)} of ${count(queries)} tokens`), share);
}

function drawAcceptance(value, byPosition) {
  const [rounds, proposed, accepted] = ["drafts", "draft_tokens", "accepted_tokens"].map((name) =>
    value(`spec_decode_num_${name}_total`),
  );
  const card =
    proposed > 0
      ? show("acceptance", (1 + accepted / rounds).toFixed(1), `${percent(accepted / proposed)} of proposals, shown by position`)
      : show("acceptance", "–", byPosition.length > 0 ? "No proposals yet" : "Speculation is off");
  const columns = byPosition.map((acceptedHere) => {
    const column = document.createElement("i");
    column.style.height = percent(acceptedHere / Math.max(rounds, 1));
    return column;
  });
  card.querySelector(".columns").replaceChildren(...columns);
}

export function drawMetrics(text) {
  const series = parse(text);
  const value = (name) => (series.get(name) ?? []).reduce((sum, one) => sum + one, 0);
  for (const draw of [drawSpeed, drawLoad, drawMemory, drawHits]) draw(value);
  drawAcceptance(value, series.get("spec_decode_num_accepted_tokens_per_pos_total") ?? []);
}
