// Logging in and out.

import { call, Failure, me } from "../../lib/api.js";
import { h, show } from "../../lib/dom.js";
import { stored, t } from "../../lib/text.js";
import { button, card, failure, heading } from "../../parts/basics.js";
import { toastFailure } from "../../parts/dialog.js";
import { fieldset } from "../../parts/form.js";
import { brand, preferences } from "../../parts/preferences.js";

/** @param {{user?: string, password?: string}} credentials with none, the browser offers a Kerberos ticket */
export async function logIn(credentials) {
  stored.set("key", (await call("POST", "/console/login", credentials)).key);
  dispatchEvent(new Event("login-changed"));
}

/** The page is loaded afresh, so that nothing of this user's stays in it. */
export function logOut() {
  call("DELETE", "/console/login").then(() => {
    stored.set("key", "");
    location.assign("/");
  }, toastFailure);
}

export function loginPage() {
  const inputs = fieldset([
    { name: "user", title: t("User"), autocomplete: "username" },
    { name: "password", title: t("Password or token"), type: "password", autocomplete: "current-password" },
  ]);
  const [trouble, submit] = [h("div"), h("button", "button primary", t("Log in"))];
  /** @param {Parameters<typeof logIn>[0]} credentials */
  async function attempt(credentials) {
    submit.disabled = true;
    show(trouble);
    await logIn(credentials).catch((error) => {
      const noTicket = new Failure({
        kind: "denied",
        message: t("The browser offered no Kerberos ticket."),
        help: t("It must have one, and be set to trust this server."),
      });
      show(trouble, failure(!credentials.user && error.kind === "other" ? noTicket : error));
    });
    submit.disabled = false;
  }
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    attempt(inputs.values());
  }
  const kerberos = me.takes_kerberos && button(t("Log in with Kerberos"), () => attempt({}));
  requestAnimationFrame(() => inputs.querySelector("input")?.focus());
  return h(
    "main",
    "alone",
    brand(),
    card(
      {},
      h(
        "form",
        { class: "padded stack", onsubmit },
        heading(t("Log in"), {}),
        inputs,
        trouble,
        submit,
        kerberos,
      ),
    ),
    preferences(),
  );
}
