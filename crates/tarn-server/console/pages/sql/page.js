// The SQL editor. It is made once, so that its text, its session and a running statement outlast a visit to another page.

import { call, Failure, list, me } from "../../lib/api.js";
import { CsvFile } from "../../lib/csv.js";
import { h, show } from "../../lib/dom.js";
import { ago, duration } from "../../lib/format.js";
import { go } from "../../lib/router.js";
import { fetchResult, firstWords, isOneQuery, stream, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, button, card, empty, failure, heading, label, notice, padded } from "../../parts/basics.js";
import { toast, toastFailure } from "../../parts/dialog.js";
import { grid } from "../../parts/grid.js";
import { searchBox } from "../../parts/list.js";
import { live } from "../../parts/live.js";
import { editor } from "./editor.js";
import { entries, forget, remember } from "./history.js";
import { isPlan, plans } from "./plan.js";

/** @import { Content } from "../../lib/dom.js" */
/** @import { Result } from "../../lib/sql.js" */

class Workbench {
  user = me.user;
  editor = editor(() => this.run(""));
  session = "";
  /** Of the request that is under way. @type {AbortController | undefined} */
  running;
  /** Empty until a statement may have changed what names and times mean in the session. */
  settings = h("div", "actions remark");
  status = h("div", { class: "remark", role: "status" });
  tools = h("div");
  result = h(
    "div",
    {},
    empty(
      t("Results show here"),
      t("Ctrl+Enter runs the editor's text, or the part that is selected."),
      null,
      "sql",
    ),
  );
  past = h("ul", "picks");
  starters = [
    button(t("Run"), () => this.run(""), "primary"),
    button(t("Plan"), () => this.run("EXPLAIN ")),
    button(t("Run and measure"), () => this.run("EXPLAIN ANALYZE ")),
  ];
  stopper = Object.assign(
    button(t("Cancel"), () => this.cancel()),
    { disabled: true },
  );

  /**
   * If the session has ended, nothing has run. It tries once more in a new one, unless that would give the text another meaning.
   * @template T
   * @param {(session: string) => Promise<T>} work
   * @returns {Promise<T>}
   */
  async inSession(work) {
    const isNew = !this.session;
    this.session ||= (await call("POST", "/api/v1/sessions", {})).id;
    return work(this.session).catch((error) => {
      if (isNew || !(error instanceof Failure) || !error.message.startsWith("the session has ended"))
        throw error;
      this.session = "";
      if (!this.settings.hasChildNodes()) return this.inSession(work);
      show(this.settings);
      throw error;
    });
  }

  /**
   * @param {(signal: AbortSignal) => Promise<void>} work
   * @param {(error: unknown) => void} onFailure
   */
  async busyWith(work, onFailure) {
    if (this.running) return;
    const [began, wasFocused] = [performance.now(), document.activeElement];
    const ticks = setInterval(
      () =>
        (this.stopper.textContent = `${t("Cancel")} · ${duration(Math.round((performance.now() - began) / 1000) * 1000)}`),
      1000,
    );
    const setBusy = (/** @type {boolean} */ isBusy) =>
      [...this.starters, this.stopper].forEach((own) => (own.disabled = isBusy !== (own === this.stopper)));
    const { signal } = (this.running = new AbortController());
    setBusy(true);
    await work(signal).catch((error) =>
      onFailure(
        signal.aborted ? new Failure({ kind: "cancelled", message: t("The query is cancelled.") }) : error,
      ),
    );
    clearInterval(ticks);
    [this.running, this.stopper.textContent] = [undefined, t("Cancel")];
    setBusy(false);
    if (
      wasFocused instanceof HTMLElement &&
      [document.body, this.stopper].some((own) => own === document.activeElement)
    )
      wasFocused.focus();
  }

  /** The server's answer says what became of a write, so the request is dropped only if the server cannot be told. */
  async cancel() {
    const { running } = this;
    await call("POST", `/api/v1/sessions/${this.session || "none"}/cancel`).catch(() => running?.abort());
  }

  /** @param {string} prefix */
  run(prefix) {
    const text = this.editor.chosen();
    if (!text) return;
    if (prefix && !isOneQuery(text))
      return toast(t("Only one query can be planned."), [t("Select the query in the editor.")]);
    /** @param {AbortSignal} signal */
    const work = async (signal) => {
      const began = performance.now();
      show(this.status, t("Running…"));
      show(this.tools);
      show(this.result, h("div", "loading", t("Running…")));
      const result = await this.inSession((session) =>
        fetchResult({ sql: prefix + text, session }, signal),
      ).finally(() => {
        if (this.session && firstWords(text).some((word) => ["use", "set"].includes(word)))
          this.showSettings();
      });
      this.present(text, result, duration(performance.now() - began));
      this.note(text, false);
    };
    this.busyWith(work, (error) => {
      show(this.status);
      show(this.result, padded(failure(error)));
      this.note(text, true);
    });
  }

  /**
   * @param {string} text
   * @param {Result} result
   * @param {string} took
   */
  present(text, result, took) {
    const { columns, rows, warnings = [], message, database, isCut } = result;
    const hasRows = columns.length > 0 && !isPlan(result);
    if (database && database !== "default") this.showSettings(database);
    show(this.status, hasRows ? t("{n} {n|row|rows} in {took}", { n: rows.length, took }) : took);
    const mayRunAgain = isCut && isOneQuery(text);
    show(
      this.tools,
      hasRows &&
        button(
          isCut && !mayRunAgain ? t("Download these rows as CSV") : t("Download CSV"),
          () => (mayRunAgain ? this.downloadAll(text) : save(result)),
          "small",
        ),
    );
    const cut = mayRunAgain
      ? t("Only the first {n} rows are shown. The download runs the query again, and has them all.", {
          n: rows.length,
        })
      : t("Only the first {n} rows are shown.", { n: rows.length });
    const notices = [
      message && notice("good", message),
      ...[...warnings, ...(isCut ? [cut] : [])].map((own) => notice("warn", own)),
    ].filter(Boolean);
    show(
      this.result,
      notices.length > 0 && h("div", "padded stack", notices),
      hasRows ? grid(result) : columns.length > 0 && plans(rows),
    );
  }

  /** @param {string} [database] if it is known */
  showSettings(database) {
    const reset = () => {
      if (this.running) return;
      this.session = "";
      show(this.settings);
    };
    show(
      this.settings,
      database ? t("In database {database}", { database }) : t("USE and SET hold for this session."),
      button(t("New session"), reset, "small"),
    );
  }

  /**
   * What was there is kept in the history.
   * @param {string} sql
   */
  replaceText(sql) {
    const draft = this.editor.text();
    if (draft && entries().every((entry) => entry.sql !== draft)) this.note(draft, false);
    this.editor.write(sql, true);
  }

  /** @param {string} sql */
  downloadAll(sql) {
    /** @param {AbortSignal} signal */
    const work = async (signal) => {
      /** @type {CsvFile | undefined} */
      let file;
      const take = (
        /** @type {import("../../lib/sql.js").Cells} */ cells,
        /** @type {import("../../lib/sql.js").Heading} */ { columns },
      ) => {
        (file ??= new CsvFile(columns)).add(cells);
        return true;
      };
      const { columns } = await this.inSession((session) => stream({ sql, session }, take, signal));
      (file ?? new CsvFile(columns)).save(FILE_NAME);
    };
    this.busyWith(work, toastFailure);
  }

  /**
   * @param {string} text
   * @param {boolean} hasFailed
   */
  note(text, hasFailed) {
    if (this.user === me.user) remember(text, hasFailed);
    this.showPast();
  }

  showPast() {
    const item = (/** @type {import("./history.js").Entry} */ { sql, time, hasFailed }) =>
      pick(
        [
          h("code", "clipped", sql.slice(0, 300)),
          h("span", "remark", ago(time), " ", hasFailed && label(t("Failed"), "bad")),
        ],
        () => this.replaceText(sql),
      );
    show(
      this.past,
      entries().length > 0
        ? entries().map(item)
        : h("li", "padded remark", t("What you run is kept in this browser, unless it may hold a secret.")),
    );
  }
}

const FILE_NAME = "result.csv";

/** @param {Result} result */
function save({ columns, rows }) {
  const file = new CsvFile(columns);
  rows.forEach((cells) => file.add(cells));
  file.save(FILE_NAME);
}

/**
 * @param {Content} content
 * @param {() => void} onclick
 */
const pick = (content, onclick) => h("li", {}, h("button", { type: "button", onclick }, content));

/** @type {Workbench | undefined} */
let current;

function workbench() {
  if (current?.user !== me.user) current = new Workbench();
  return /** @type {Workbench} */ (current);
}

/**
 * It is not put in the address, so that no link can have somebody run a statement.
 * @param {string} sql
 */
export function openInEditor(sql) {
  go("/sql");
  workbench().replaceText(sql);
}

/** @param {Workbench} own */
function tablePicker(own) {
  let search = "";
  const names = live(async () => {
    const { rows } = await list("table_status", {
      search,
      searched: ["name", "comment"],
      order: ["name"],
      limit: 50,
    });
    const item = (/** @type {string} */ name) =>
      pick(name, () =>
        own.editor.write(
          own.editor.chosen() ? tableName(name) : `SELECT * FROM ${tableName(name)} LIMIT 100`,
          false,
        ),
      );
    return h(
      "ul",
      "picks",
      rows.length > 0
        ? rows.map(({ name }) => item(name))
        : h("li", "padded remark", t("There are no tables to show")),
    );
  });
  const box = searchBox(t("Search tables"), "", (typed) => {
    search = typed;
    names.refresh();
  });
  return card({ title: t("Tables") }, h("div", "toolbar", box), names);
}

export function sqlPage() {
  const own = workbench();
  own.showPast();
  // A grid that has been out of the page has lost its scroll position.
  requestAnimationFrame(() => own.result.querySelector(".grid")?.dispatchEvent(new Event("scroll")));
  const clear = () => {
    forget();
    own.showPast();
  };
  return [
    heading("SQL", {
      about: t("Statements are spelt as in Flink and Spark. Times are in UTC, until you SET TIME ZONE."),
    }),
    h(
      "div",
      "workbench",
      h(
        "div",
        "stack",
        card({}, own.editor.element, h("div", "toolbar", actions(own.starters, own.stopper), own.settings)),
        card({ title: t("Result"), beside: actions(own.status, own.tools) }, own.result),
      ),
      h(
        "div",
        "stack",
        tablePicker(own),
        card({ title: t("History"), beside: button(t("Clear"), clear, "small") }, own.past),
      ),
    ),
  ];
}
