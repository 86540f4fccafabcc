// On every page: local times, a sign that the next page is loading, and refreshing in place.

const main = document.getElementById("main");
const offline = document.getElementById("offline");
const LOCAL = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
let timer, loading = false;

function localize(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = LOCAL.format(new Date(time.dateTime));
}

// Changes only what differs, so that focus, selection, scrolling, open folds and half-typed fields all stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  let rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const isTwin = (node) => node.nodeName === child.nodeName && node.id === child.id;
    const index = child.id ? rest.findIndex(isTwin) : rest.slice(0, 1).findIndex(isTwin);
    if (index < 0) {
      old.insertBefore(child, rest[0] ?? null);
      continue;
    }
    for (const gone of rest.slice(0, index)) gone.remove();
    patch(rest[index], child);
    rest = rest.slice(index + 1);
  }
  for (const gone of rest) gone.remove();
}

async function refresh() {
  if (document.hidden || loading || !main.dataset.refresh) return;
  loading = true;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(35_000) });
    if ([401, 403, 404].includes(reply.status)) return location.reload(); // the key was revoked, or the batch deleted
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    localize(page);
    patch(main, page.getElementById("main"));
    document.title = page.title;
    offline.textContent = "";
  } catch {
    offline.textContent = "Headrace does not answer, so this page may be out of date. Trying again…";
  }
  loading = false;
  schedule();
}

function schedule() {
  clearTimeout(timer);
  if (main.dataset.refresh) timer = setTimeout(refresh, 1000 * main.dataset.refresh);
}

document.addEventListener("visibilitychange", refresh);
document.querySelector("[data-back]")?.addEventListener("click", () => history.back());
// A download leaves the page where it is, so the sign goes by itself.
addEventListener("beforeunload", () => {
  document.body.classList.add("leaving");
  setTimeout(() => document.body.classList.remove("leaving"), 5000);
});
addEventListener("pageshow", () => document.body.classList.remove("leaving"));
localize(document);
schedule();
