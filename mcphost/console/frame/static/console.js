"use strict";
{
  const { home, session } = document.documentElement.dataset;

  // A cookie goes to every port of its host, but localStorage belongs to one origin. So the key that each change needs
  // is kept there, and is in no page. Only the first key for a session is kept: any site could link here with another.
  const slot = `mcphost ${home}`;
  const kept = () => JSON.parse(localStorage.getItem(slot)) ?? {};
  if (location.hash.startsWith("#key=")) {
    if (session && kept().session !== session) {
      localStorage.setItem(slot, JSON.stringify({ session, key: location.hash.slice("#key=".length) }));
    }
    history.replaceState(null, "", location.pathname + location.search);
  }
  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.getAttribute("method") === "post") formData.set("_xsrf", kept().key ?? "");
  });

  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  }, true);

  document.addEventListener("click", async ({ target }) => {
    const button = target.closest("[data-copy]");
    if (!button) return;
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(source.textContent);
    const label = (button.dataset.label ??= button.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  });

  const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
  for (const element of document.querySelectorAll("time[data-local]")) {
    element.textContent = localTime.format(new Date(element.dateTime));
  }
}
