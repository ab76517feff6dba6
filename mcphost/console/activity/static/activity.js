"use strict";
// The page shows times in the viewer's zone, so the filter takes them in it too. A link holds UTC, to be shared.
{
  const form = document.querySelector(".trail-filters");
  const fields = form.querySelectorAll("[type=datetime-local]");
  const inUtc = (time) => time.toISOString().replace(/:\d\d\.\d+Z$/, "");
  for (const field of fields) {
    const given = field.defaultValue;
    const time = new Date(/T.*[Z+-]|^[^T]*$/.test(given) ? given : given + "Z");
    if (!isNaN(time)) field.value = inUtc(new Date(time - time.getTimezoneOffset() * 60000));
  }
  for (const zone of form.querySelectorAll("[data-zone]")) zone.remove();
  form.addEventListener("formdata", ({ formData }) => {
    for (const { name, value } of fields) if (value) formData.set(name, inUtc(new Date(value)));
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}
