// The form for a new job: a source, a preview of its decoded rows, and where they go.

import { Failure } from "../../lib/api.js";
import { h, show } from "../../lib/dom.js";
import { go, jobPath } from "../../lib/router.js";
import { fetchResult, procedureCall, quoted, run, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, card, empty, failure, heading, notice, padded } from "../../parts/basics.js";
import { toast } from "../../parts/dialog.js";
import { fieldset } from "../../parts/form.js";
import { grid } from "../../parts/grid.js";
import { table } from "../../parts/list.js";
import { once } from "../../parts/live.js";
import { statement } from "../../parts/statement.js";
import { isDatabase, options, SOURCE_FIELDS } from "./sources.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../lib/sql.js" */
/** @import { Values } from "../../parts/form.js" */
/** @typedef {Column & {isTaken: boolean, isKey: boolean}} Chosen */

/** @param {Values} source */
const isNamed = ({ connector }) => connector.startsWith("$");

/** @param {Column[]} columns */
const declared = (columns) => columns.map(({ name, type }) => `  ${quoted(name)} ${type}`);

/**
 * @param {Values} source
 * @param {Column[]} [columns] otherwise the server tells them from the records
 */
function preview(source, columns) {
  if (source.connector === "$table")
    return fetchResult({ sql: `SELECT '+I' AS rowkind, * FROM ${tableName(source.$name)} LIMIT 20` });
  const list = columns ? declared(columns).join(",") : source.$columns;
  if (isNamed(source)) return fetchResult({ sql: `PREVIEW SOURCE ${tableName(source.$name)}` });
  return fetchResult({
    sql: `PREVIEW SOURCE ${list ? `(${list}) ` : ""}WITH ${options(source)}`,
  });
}

/** @param {import("../../lib/sql.js").Result} result */
const previewed = (result) => [
  result.warnings?.length
    ? padded(
        notice(
          "warn",
          result.warnings.map((text) => h("p", {}, text)),
        ),
      )
    : null,
  result.rows.length > 0 && grid(result),
];

/**
 * @param {Values} source
 * @param {Chosen[]} all
 * @param {Values} destination
 * @param {string[]} databases those that exist, in lower case
 * @param {boolean} [isShown]
 */
function script(source, all, { job, target, into }, databases, isShown) {
  const create = `CREATE JOB ${quoted(job)} AS\n`;
  if (isDatabase(source)) return `${create}SYNC DATABASE ${quoted(target)} FROM ${options(source, isShown)}`;
  const [columns, database] = [
    all.filter(({ isTaken }) => isTaken),
    target.includes(".") ? target.split(".")[0] : "default",
  ];
  const names = (/** @type {Column[]} */ some) => some.map(({ name }) => quoted(name)).join(", ");
  const keys = names(columns.filter(({ isKey }) => isKey));
  const from = isNamed(source) ? tableName(source.$name) : `${quoted(database)}.${quoted(`${job}_source`)}`;
  const statements = [
    !databases.includes(database.toLowerCase()) && `CREATE DATABASE ${quoted(database)}`,
    into === "new" &&
      `CREATE TABLE ${tableName(target)} (\n${[...declared(columns), ...(keys ? [`  PRIMARY KEY (${keys})`] : [])].join(",\n")}\n)`,
    !isNamed(source) &&
      `CREATE TABLE ${from} (\n${declared(all).join(",\n")}\n) WITH ${options(source, isShown)}`,
    `${create}INSERT INTO ${tableName(target)} (${names(columns)})\nSELECT ${names(columns)} FROM ${from}`,
  ];
  return statements.filter(Boolean).join(";\n\n");
}

/**
 * @param {Chosen[]} columns changed in place
 * @param {boolean} hasOwnTypes
 */
function columnChooser(columns, hasOwnTypes) {
  /**
   * @param {Row} column
   * @param {string} field
   * @param {string} title
   */
  function control(column, field, title) {
    const isBox = field !== "type";
    const own = isBox
      ? { type: "checkbox", checked: column[field] }
      : { value: column.type, required: true, readonly: !hasOwnTypes };
    const input = h("input", {
      ...own,
      "aria-label": title,
      oninput: () => (column[field] = isBox ? input.checked : input.value),
    });
    return input;
  }
  /** @type {import("../../parts/list.js").Column[]} */
  const headers = [
    { title: t("Include"), cell: (column) => control(column, "isTaken", t("Include {name}", column)) },
    { title: t("Column"), cell: (column) => h("b", {}, column.name) },
    { title: t("Type"), cell: (column) => control(column, "type", t("Type of {name}", column)) },
    {
      title: t("Primary key"),
      cell: (column) => control(column, "isKey", t("{name} is in the key", column)),
    },
  ];
  return table({ title: t("Columns"), columns: headers }, columns);
}

/**
 * The script is tried on empty copies first, so that a fault in its end does not leave its start behind.
 * @param {string} sql
 * @param {string} job
 */
async function create(sql, job) {
  const [fault] = await select(procedureCall("dry_run", { script: sql }));
  if (fault) throw new Failure({ kind: "invalid", message: fault.cause, help: fault.help });
  toast(t("The job is created."), (await run(sql)).warnings);
  go(jobPath(job));
}

/** @param {Values} source */
async function laterSteps(source) {
  const [result, listed] = await Promise.all([preview(source), select("SHOW DATABASES")]);
  const databases = listed.map((row) => row.database_name.toLowerCase());
  const columns = result.columns.slice(1).map((column) => ({ ...column, isTaken: true, isKey: false }));
  const rows = h("div", {}, previewed(result));
  const second = card(
    {
      title: t("2. Decoded rows"),
      about: t("A few recent records, as the job would read them. Nothing has been stored."),
    },
    rows,
  );
  if (columns.length === 0)
    return [
      second,
      card(
        {},
        empty(
          t("No columns could be inferred yet"),
          t("Send the source a record, or declare its columns in SQL."),
        ),
      ),
    ];

  /** @type {[string, string][]} */
  const choices = [
    ["new", t("A new table")],
    ["old", t("A table that exists")],
  ];
  const destination = fieldset([
    { name: "job", title: t("Job name") },
    { name: "into", title: t("Write to"), choices, when: () => !isDatabase(source) },
    isDatabase(source)
      ? {
          name: "target",
          title: t("Target database"),
          hint: t("It gets a table for each of the source's, with the same key."),
        }
      : {
          name: "target",
          title: t("Target table"),
          placeholder: "database.table",
          hint: t("Without a primary key, a table only gains rows."),
        },
  ]);
  const [spelt, trouble, submit] = [h("div"), h("div"), h("button", "button primary", t("Create job"))];
  const oninput = () =>
    show(
      spelt,
      Object.values(destination.values()).every(Boolean) &&
        statement(script(source, columns, destination.values(), databases, true)),
    );
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    show(trouble);
    const values = destination.values();
    await create(script(source, columns, values, databases), values.job).catch((error) =>
      show(trouble, failure(error)),
    );
    submit.disabled = false;
  }
  const chooser = !isDatabase(source) && columnChooser(columns, !isNamed(source));
  const previewChosen = async () => previewed(await preview(source, columns));
  if (chooser && !isNamed(source))
    chooser.onchange = ({ target }) =>
      target instanceof HTMLInputElement && target.type === "text" && show(rows, once(previewChosen));
  const form = h(
    "form",
    { oninput, onsubmit },
    chooser,
    h("div", "padded stack", destination, spelt, trouble, actions(submit)),
  );
  return [second, card({ title: t("3. Where they go") }, form)];
}

export function newJobPage() {
  const [inputs, later] = [fieldset(SOURCE_FIELDS), h("div")];
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    show(
      later,
      once(() => laterSteps(inputs.values())),
    );
  }
  // What follows was made for the source as it was.
  const form = h(
    "form",
    { class: "padded stack", onsubmit, oninput: () => show(later) },
    inputs,
    actions(h("button", "button primary", t("Preview rows"))),
  );
  return [
    heading(t("New job"), {
      parent: [t("Jobs"), "/jobs"],
      about: t("A job applies each record of its source exactly once, until it is stopped."),
    }),
    card({ title: t("1. Source") }, form),
    later,
  ];
}
