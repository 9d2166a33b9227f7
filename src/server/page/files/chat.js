// The conversation. Text reaches the document only as text nodes.

import { count, duration } from "./format.js";
import { streamChat } from "./server.js";

const MIN_TIMED_SECONDS = 0.05; // a reply that came all at once has no speed to measure

const byId = (id) => document.getElementById(id);
const [scroller, turns, composer, question] = ["scroller", "turns", "composer", "question"].map(byId);

let history = [];
let running = null; // the AbortController of the reply being written

// Follows new text, unless the reader has scrolled up. Reading the layout for every token would be slow.
let follows = true;
let lastScrollTop = 0;
scroller.addEventListener("scroll", () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  follows = isAtEnd || (follows && scroller.scrollTop >= lastScrollTop);
  lastScrollTop = scroller.scrollTop;
});
new ResizeObserver(() => follows && scroller.scrollTo(0, scroller.scrollHeight)).observe(turns);

function addTurn(template) {
  return turns.appendChild(byId(template).content.firstElementChild.cloneNode(true));
}

function appendText(element, text) {
  (element.firstChild ?? element.appendChild(new Text())).appendData(text);
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
}

function requestBody(messages) {
  const system = byId("has-system").checked ? byId("system").value : "";
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: byId("temperature").valueAsNumber,
    reasoning_effort: byId("effort").value || undefined,
  };
}

function summary(usage, finish, waitSeconds, writeSeconds) {
  const tokens = usage.completion_tokens;
  return [
    `${count(tokens)} tokens`,
    tokens > 1 && writeSeconds > MIN_TIMED_SECONDS && `${count((tokens - 1) / writeSeconds)} tokens/s`,
    `first in ${duration(waitSeconds)}`,
    `${count(usage.prompt_tokens_details.cached_tokens)} of ${count(usage.prompt_tokens)} prompt tokens cached`,
    finish === "length" && "cut off at the end of the context",
  ].filter(Boolean).join(" · ");
}

async function writeReply(turn, messages, signal) {
  const now = () => performance.now() / 1000;
  const start = now();
  let first, finish;
  for await (const { choices, usage } of streamChat(requestBody(messages), signal)) {
    first ??= now();
    const { reasoning_content: reasoning, content } = choices[0]?.delta ?? {};
    finish ??= choices[0]?.finish_reason;
    if (reasoning) {
      turn.querySelector("details").hidden = false;
      appendText(turn.querySelector(".reasoning"), reasoning);
    }
    if (content) appendText(turn.querySelector(".text"), content);
    if (usage) turn.querySelector(".note").textContent = summary(usage, finish, first - start, now() - first);
  }
}

async function send(text) {
  const conversation = history; // "New chat" replaces it while this reply is being stopped
  const message = { role: "user", content: text };
  addTurn("user-turn").querySelector(".text").textContent = text;
  const turn = addTurn("assistant-turn");
  const controller = new AbortController();
  follows = true;
  setRunning(controller);
  try {
    await writeReply(turn, [...conversation, message], controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) {
      turn.querySelector(".error").textContent = error.message;
      question.value ||= text; // a failed turn stays out of the history, ready to be sent again
      return;
    }
    turn.querySelector(".note").textContent = "Stopped";
  } finally {
    turn.setAttribute("aria-busy", "false");
    setRunning(null);
  }
  // The reasoning goes back too, so that the next prompt starts with what the server has cached.
  const [content, reasoning_content] = [".text", ".reasoning"].map((part) => turn.querySelector(part).textContent);
  conversation.push(message, { role: "assistant", content, reasoning_content });
}

export function startChat() {
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = question.value;
    if (running || !text.trim()) return;
    question.value = "";
    question.focus();
    send(text);
  });
  question.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  byId("stop").addEventListener("click", () => running?.abort());
  byId("clear").addEventListener("click", () => {
    running?.abort();
    history = [];
    turns.replaceChildren();
    question.focus();
  });
  byId("has-system").addEventListener("change", (event) => (byId("system").hidden = !event.target.checked));
}
