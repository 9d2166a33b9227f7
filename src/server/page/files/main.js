import { startChat } from "./chat.js";
import { count } from "./format.js";
import { drawMetrics } from "./live.js";
import { request } from "./server.js";

const POLL_MILLISECONDS = 1000;

function showStatus(text, isReady) {
  const status = document.getElementById("status");
  if (status.textContent !== text) status.textContent = status.title = text; // a screen reader speaks each change
  status.className = isReady ? "ready" : "down";
  document.querySelector("aside").classList.toggle("stale", !isReady);
}

function showModel(model) {
  document.title = `${model.id} · moat`;
  document.getElementById("model").textContent = model.id;
  document.getElementById("device").textContent = `${model.device} · ${count(model.max_model_len)} tokens of context`;
}

async function refresh() {
  try {
    // Unlike /metrics, this fails with the reason while the server is loading, draining or broken.
    showModel((await (await request("v1/models")).json()).data[0]);
    drawMetrics(await (await request("metrics")).text());
    showStatus("Ready", true);
  } catch (error) {
    showStatus(error.message, false);
  }
}

startChat();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
