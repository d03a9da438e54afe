// Addresses. Each page, tab and search has its own, so that it can be sent to a colleague.

/** @param {string[]} parts */
export const path = (...parts) => `/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string} name `database.table` */
export const tablePath = (name, tab = "") => path("tables", name, ...(tab ? [tab] : []));

/** @param {string} name */
export const jobPath = (name, tab = "") => path("jobs", "job", name, ...(tab ? [tab] : []));

export function pathParts() {
  try {
    return location.pathname.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.pathname];
  }
}

/** @param {string} address */
export function go(address) {
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  dispatchEvent(new Event("popstate"));
}

/** @param {string} name */
export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** @param {Record<string, string>} changes an empty value removes its parameter */
export function setParameters(changes) {
  const address = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
}

/** @param {MouseEvent} event */
export function followLink(event) {
  const link = event.target instanceof Element && event.target.closest("a[href^='/']");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey && !event.altKey) {
    event.preventDefault();
    go(link.getAttribute("href") ?? "/");
  }
}
