// Each result gets the passage that matches best, and a page ranks by how much it says of the words.
"use strict";
addEventListener("DOMContentLoaded", () => {
  const words = (new URLSearchParams(location.search).get("q") ?? "").toLowerCase().split(/\s+/)
    .filter((word) => /^[^-]/.test(word)).map((word) => word.replace(/(?<=...)(s|ing|ed)$/, ""));
  Scorer.score = (result) => {
    const [page, , anchor, description, score] = result;
    if (description) return score;
    const passages = (PASSAGES[page] ?? []).filter(([id]) => !anchor || `#${id}` === anchor)
      .map(([id, text]) => ({ id, text, places: words.map((word) => text.toLowerCase().indexOf(word)).filter((at) => at >= 0) }));
    const merit = ({ text, places }) => places.length + Math.min(text.length, 100) / 101;
    const best = passages.reduce((a, b) => (merit(b) > merit(a) ? b : a), passages[0]);
    if (!best) return score;
    const start = best.text.lastIndexOf(" ", (best.places[0] ?? 0) - 80) + 1;
    result[2] = best.id && `#${best.id}`;
    result[3] = `${start ? "…" : ""}${best.text.slice(start, start + 220)}${best.text.length > start + 220 ? "…" : ""}`;
    return score + 2 * Math.log2(1 + passages.filter(({ places }) => places.length).length);
  };
}, { capture: true }); // Before Sphinx's own listener, which starts the search.
