"use strict";
// A cookie goes to every port of its host, but localStorage belongs to one origin. So the session's key is kept there,
// and is in no page.
{
  const { home, session } = document.documentElement.dataset;
  const slot = `mcphost ${home}`;
  const kept = () => JSON.parse(localStorage.getItem(slot)) ?? {};

  if (location.hash.startsWith("#key=")) {
    // Only the first key for a session is kept: any site could link here with another.
    if (session && kept().session !== session) {
      localStorage.setItem(slot, JSON.stringify({ session, key: location.hash.slice("#key=".length) }));
    }
    history.replaceState(null, "", location.pathname + location.search);
  }

  if ("loadsPage" in document.currentScript.dataset) {
    // It blocks, so that the browser treats the page as the one that it is loading: focus, scrolling, deferred scripts.
    const request = new XMLHttpRequest();
    request.open("GET", location.href, false);
    request.setRequestHeader("X-Console-Key", kept().key || "none");
    try {
      request.send();
      history.replaceState(null, "", request.responseURL + location.hash);
      document.write(request.responseText);
    } catch {
      document.write("<title>mcphost</title><p>The server did not answer. Reload this page to try again.</p>");
    }
  } else {
    document.addEventListener("formdata", ({ target, formData }) => {
      if (target.getAttribute("method") === "post") formData.set("_xsrf", kept().key ?? "");
    });
  }
}
