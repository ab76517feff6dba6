// Reads a JSON list of queries or forms with brackets in their names, and prints what `qs` makes of each.

import { readFileSync } from "node:fs";
import qs from "qs";

const forms = JSON.parse(readFileSync(0, "utf-8"));
console.log(JSON.stringify(forms.map((form) => qs.parse(form, { depth: 20 }))));
