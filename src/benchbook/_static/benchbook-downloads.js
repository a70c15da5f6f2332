// From file://, a browser ignores a link's download attribute, unless the link holds the file itself.
"use strict";

addEventListener("DOMContentLoaded", () => {
  if (location.protocol !== "file:") return;
  for (const link of document.querySelectorAll(".sphx-glr-download a")) {
    const name = decodeURIComponent(link.pathname.split("/").pop());
    if (!Object.hasOwn(STUDY_FILES, name)) continue;
    const file = new Blob([STUDY_FILES[name]], { type: "application/octet-stream" });
    link.href = URL.createObjectURL(file);
    link.download = name;
  }
});
