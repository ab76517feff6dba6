// Reads [{schema, values}] from standard input, and prints what the two TypeScript clients' validators object to.
import { readFileSync } from "node:fs";
import { AjvJsonSchemaValidator as Second } from "@modelcontextprotocol/client/validators/ajv";
import { AjvJsonSchemaValidator as First } from "@modelcontextprotocol/sdk/validation/ajv";

const objections = [];
const cases = JSON.parse(readFileSync(0, "utf8"));
for (const [client, validator] of Object.entries({ "1.x": new First(), "2.x": new Second() })) {
  for (const { schema, values } of cases) {
    const validate = validator.getValidator(schema);
    for (const value of values) {
      const { valid, errorMessage } = validate(value);
      if (!valid) objections.push({ client, schema, value, errorMessage });
    }
  }
}
console.log(JSON.stringify(objections));
