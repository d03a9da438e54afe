// The kinds of source that the form for a new job offers, and their options.

import { Failure } from "../../lib/api.js";
import { literal } from "../../lib/sql.js";
import { t } from "../../lib/text.js";

/** @import { Field, Values } from "../../parts/form.js" */

const CHANGES = ["debezium-json", "canal-json", "maxwell-json", "ogg-json", "aws-dms-json"];
const REGISTERED = ["avro", "json", "protobuf"].flatMap((kind) => [
  `${kind}-confluent`,
  `debezium-${kind}-confluent`,
]);
const SECRET = /password|secret|jaas|user[.-]info|token|key\.pem|\.key$/i;

/** @param {Values} values */
export const isDatabase = ({ connector }) => connector.endsWith("-cdc");

/** @param {string} kind */
const is = (kind) => (/** @type {Values} */ values) => values.connector === kind;

/** Each is named as its option, apart from those that start with `$`. @type {Field[]} */
export const SOURCE_FIELDS = [
  {
    name: "connector",
    title: t("Read from"),
    choices: [
      ["kafka", "Kafka"],
      ["postgres-cdc", "PostgreSQL"],
      ["mysql-cdc", "MySQL"],
      ["filesystem", t("Files that arrive in a folder")],
      ["$source", t("A source that is already declared")],
      ["$table", t("A table of this warehouse")],
    ],
  },
  { name: "properties.bootstrap.servers", title: t("Brokers"), placeholder: "kafka:9092", when: is("kafka") },
  { name: "topic", title: t("Topic"), when: is("kafka") },
  {
    name: "format",
    title: t("Format"),
    choices: ["json", "csv", ...CHANGES, ...REGISTERED],
    when: is("kafka"),
  },
  {
    name: "$columns",
    title: t("Columns"),
    placeholder: "id BIGINT, name STRING",
    when: (values) => is("kafka")(values) && values.format === "csv",
  },
  {
    name: "$registry",
    title: "Schema Registry",
    placeholder: "http://registry:8081",
    when: (values) => is("kafka")(values) && REGISTERED.includes(values.format),
  },
  {
    name: "scan.startup.mode",
    title: t("Start from"),
    choices: [
      ["earliest-offset", t("The earliest record")],
      ["latest-offset", t("The latest record")],
    ],
    when: is("kafka"),
  },
  { name: "hostname", title: t("Host"), when: isDatabase },
  { name: "port", title: t("Port"), optional: true, when: isDatabase },
  { name: "username", title: t("User"), when: isDatabase },
  {
    name: "password",
    title: t("Password"),
    type: "password",
    optional: true,
    hint: t("Use ${env:NAME} to read it from the server's environment."),
    when: isDatabase,
  },
  { name: "database-name", title: t("Database"), when: isDatabase },
  {
    name: "table-name",
    title: t("Tables"),
    optional: true,
    hint: t("A name or a regular expression; all if empty"),
    when: isDatabase,
  },
  {
    name: "path",
    title: t("Folder"),
    hint: t("On the server, or s3://bucket/folder. The format is detected."),
    when: is("filesystem"),
  },
  {
    name: "$name",
    title: t("Name"),
    placeholder: "database.name",
    when: ({ connector }) => connector.startsWith("$"),
  },
  {
    name: "$more",
    title: t("More options"),
    type: "lines",
    optional: true,
    placeholder: "option = value",
    when: ({ connector }) => !connector.startsWith("$"),
  },
];

/**
 * The bracketed list of a source's options.
 * @param {Values} values
 * @param {boolean} [isShown] secrets are masked
 */
export function options(values, isShown) {
  const all = Object.fromEntries(
    Object.entries(values).filter(([name, value]) => !name.startsWith("$") && value),
  );
  if (values.$registry) all[`${values.format}.url`] = values.$registry;
  for (const line of values.$more.split("\n").filter((own) => own.trim())) {
    const [, name, value] = line.match(/^\s*'?([^='\s]+)'?\s*=\s*(.*?)\s*$/) ?? [];
    if (!name)
      throw new Failure({
        kind: "invalid",
        message: t("This line is not a valid option: {line}", { line }),
        help: t("Write one to a line, as in key.format = json."),
      });
    // They may be pasted from SQL.
    all[name] = value.match(/^'(.*)',?$/)?.[1].replaceAll("''", "'") ?? value;
  }
  const spelt = Object.entries(all).map(
    ([name, value]) =>
      `  ${literal(name)} = ${literal(isShown && SECRET.test(name) && !value.startsWith("${") ? "****" : value)}`,
  );
  return `(\n${spelt.join(",\n")}\n)`;
}
