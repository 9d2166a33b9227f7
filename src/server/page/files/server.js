// Talks to the server that sent the page. Paths are relative, so a proxy may put it under a prefix.

const dialog = document.getElementById("key-dialog");
const keyField = document.getElementById("key");

let key = "";
let keyPrompt = null; // shared by all the requests that are waiting for a key

function askForKey() {
  keyPrompt ??= new Promise((resolve) => {
    document.getElementById("key-note").textContent = key
      ? "The server refused that key. Try another."
      : "The page keeps it in memory until you close or reload this tab.";
    document.getElementById("key-form").onsubmit = (event) => {
      event.preventDefault();
      key = keyField.value.trim();
      keyField.value = "";
      keyPrompt = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return keyPrompt;
}

// Nothing works without a key, so Escape does not dismiss the question.
dialog.addEventListener("close", () => keyPrompt && dialog.showModal());

// Resolves to a successful response, or throws an Error whose message is fit to show.
export async function request(path, options = {}) {
  for (;;) {
    const sentKey = key;
    const headers = { ...options.headers, ...(sentKey && { Authorization: `Bearer ${sentKey}` }) };
    const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
      throw new Error("The server cannot be reached");
    });
    if (response.ok) return response;
    const error = (await response.json().catch(() => null))?.error;
    if (response.status !== 401) throw new Error(error?.message ?? `The server answered ${response.status}`);
    if (sentKey === key) await askForKey();
  }
}

// Yields the chunks of a streamed chat completion.
export async function* streamChat(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the reply ended");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const data = line.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
