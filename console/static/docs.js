// Lays out openapi.json for reading.

import { $, call, el, table } from "./page.js";

const api = await call("openapi.json");
const schemas = api.components.schemas;
const used = new Set();
const nameIn = (reference) => reference.split("/").at(-1);

function typeOf(schema) {
  if (schema.$ref) {
    const name = nameIn(schema.$ref);
    used.add(name);
    return [el("a", { href: `#${name}` }, name)];
  }
  if (schema.anyOf) return schema.anyOf.flatMap((each, i) => [i ? " or " : "", ...typeOf(each)]);
  if (schema.items) return ["list of ", ...typeOf(schema.items)];
  return [[schema.enum ?? schema.format ?? schema.type].flat().join(" or ")];
}

const row = (name, schema, required) => [
  el("code", {}, name),
  el("span", {}, ...typeOf(schema), required ? ", required" : ""),
  schema.description ?? "",
];

const fields = ({ properties = {}, required = [] }, input) =>
  Object.entries(properties).map(([name, each]) => row(name, each, input && required.includes(name)));

function operation(path, method, { description, parameters = [], requestBody, responses }) {
  const body = requestBody?.content["application/json"].schema;
  const inputs = [
    ...parameters.map((each) => row(`${each.name} (${each.in})`, each.schema, each.required)),
    ...(body ? fields(schemas[nameIn(body.$ref ?? body.anyOf[0].$ref)], true) : []),
  ];
  const answers = Object.entries(responses)
    .filter(([status]) => status < 300)
    .map(([status, { content }]) => el("p", {}, `${status}: `, ...typeOf(content["application/json"].schema)));
  return el(
    "section",
    {},
    el("h2", {}, el("b", { class: `pill ${method}` }, method.toUpperCase()), el("code", {}, path)),
    el("p", {}, description),
    inputs.length ? table(["Input", "Type", ""], inputs) : null,
    ...answers,
  );
}

for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, each] of Object.entries(methods)) $("main").append(operation(path, method, each));
}
// The set grows while it is walked, as each type names others.
for (const name of used) {
  const schema = schemas[name];
  const positions = schema.prefixItems?.map((each, index) => row(`[${index}]`, each));
  const parts = table(["Field", "Type", ""], positions ?? fields(schema));
  $("main").append(el("section", { id: name }, el("h2", {}, name), el("p", {}, schema.description ?? ""), parts));
}
