"use strict";
{
  const [form, outcome, running, cancel, said, messages, title, progress] =
    ["arguments", "outcome", "running", "cancel", "said", "messages", "result-title", "progress"].map((id) => document.getElementById(id));
  const [bar, log] = [running.querySelector("progress"), messages.querySelector("pre")];
  const CONTROLS = "input:not([type=hidden]), select, textarea";
  const MAX_LINES = 200;
  const MAX_BODY_BYTES = 64 * 1024; // The server drops the connection of a longer one.
  let request = null;

  const showProblem = (text) => {
    outcome.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", textContent: text }));
    said.textContent = text;
  };

  // What each member of a line from the server does. Its HTML comes from the console's templates.
  const handlers = {
    form(html, { changed }) {
      const { id, selectionStart, selectionEnd } = document.activeElement;
      form.innerHTML = html;
      const rows = changed && document.getElementById(changed)?.querySelectorAll(":scope > .array-row");
      const ofArray = rows && ([...rows].at(-1)?.querySelector(CONTROLS) ?? document.getElementById(`${changed}:add`));
      const same = id && document.getElementById(id);
      (form.querySelector("[aria-invalid=true]") || ofArray || same || null)?.focus();
      if (same && selectionStart != null) same.setSelectionRange?.(selectionStart, selectionEnd);
    },
    started() {
      const hadFocus = outcome.contains(document.activeElement);
      outcome.replaceChildren();
      log.replaceChildren();
      bar.removeAttribute("value");
      said.textContent = progress.textContent = "Running";
      [running.hidden, cancel.hidden, messages.hidden] = [false, false, true];
      if (hadFocus) title.focus();
      running.scrollIntoView({ block: "nearest" });
    },
    progress({ done, total, text }) {
      if (total > 0) bar.value = done / total;
      else bar.removeAttribute("value");
      progress.textContent = [text, total > 0 ? `${done} of ${total}` : done > 0 && done].filter(Boolean).join(" · ") || "Running";
    },
    lines(lines) {
      log.append(...lines.map((line) => `${line}\n`));
      while (log.childNodes.length > MAX_LINES) log.firstChild.remove();
      messages.hidden = false;
    },
    outcome(html) {
      outcome.innerHTML = html;
      said.textContent = outcome.querySelector("[data-said]").textContent;
      (outcome.querySelector("[aria-invalid=true]") ?? outcome.querySelector(`${CONTROLS}, .primary`))?.focus();
      outcome.firstElementChild.scrollIntoView({ block: "nearest" });
    },
    problem: showProblem,
  };

  async function follow(response) {
    if (!response.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      return showProblem(page.querySelector("main h1 + p")?.textContent ?? `The server answered ${response.status}.`);
    }
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = piece.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        for (const [name, value] of Object.entries(event)) handlers[name]?.(value, event);
      }
    }
    if (!outcome.hasChildNodes()) throw new Error("the answer was cut short");
  }

  document.querySelector(".bench").addEventListener("submit", async (event) => {
    event.preventDefault();
    if (request) return;
    const body = new URLSearchParams(new FormData(event.target, event.submitter));
    if (String(body).length > MAX_BODY_BYTES) {
      return showProblem("Nothing was sent: this form takes at most 64 KiB. For more, use mcphost call.");
    }
    const { signal } = (request = new AbortController());
    form.ariaBusy = "true";
    try {
      await follow(await fetch(location.href, { method: "POST", body, signal }));
    } catch {
      showProblem(`${signal.aborted ? "Cancelled" : "The connection was lost"}. Some of the call may have run.`);
    }
    if (document.activeElement === cancel) document.getElementById("run").focus();
    [request, form.ariaBusy, running.hidden, cancel.hidden] = [null, null, true, true];
  });

  cancel.addEventListener("click", () => request?.abort());

  document.addEventListener("keydown", (event) => {
    // A text field is a text area so that it can hold any string, but until it has two lines it acts like an input.
    const isOneLine = event.target.matches(".bench textarea:not(.mono)") && !event.target.value.includes("\n");
    const isPlain = isOneLine && !event.shiftKey && !event.isComposing;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || isPlain)) {
      event.preventDefault();
      event.target.closest(".bench form")?.querySelector(".primary").click();
    }
  });
}
