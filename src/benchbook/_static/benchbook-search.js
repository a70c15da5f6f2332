// Give each search result the paragraph that matches best, and rank a page by how many match.
"use strict";

{
  const EXCERPT_CHARACTERS = 220;
  const CHARACTERS_BEFORE_MATCH = 80;
  const FULL_PARAGRAPH_CHARACTERS = 100;
  // Sphinx passes each result as an array. These are the places that this script changes.
  const ANCHOR = 2;
  const DESCRIPTION = 3;

  // The query's words without their endings. A minus sign marks a word that must be absent.
  function queryStems() {
    const query = new URLSearchParams(location.search).get("q") ?? "";
    const words = query.toLowerCase().split(/\s+/);
    const wanted = words.filter((word) => word && !word.startsWith("-"));
    return wanted.map((word) => word.replace(/(?<=...)(s|ing|ed)$/, ""));
  }

  // A page's paragraphs, or one section's, each with the positions of the stems that it has.
  function paragraphsOf(page, anchor, stems) {
    const paragraphs = [];
    for (const [id, text] of PARAGRAPHS[page] ?? []) {
      if (anchor && anchor !== `#${id}`) continue;
      const positions = stems.map((stem) => text.toLowerCase().indexOf(stem));
      paragraphs.push({ id, text, matches: positions.filter((position) => position >= 0) });
    }
    return paragraphs;
  }

  // The number of stems decides. Length adds less than 1, so that a paragraph beats a title.
  function relevance({ text, matches }) {
    const length = Math.min(text.length, FULL_PARAGRAPH_CHARACTERS);
    return matches.length + length / (FULL_PARAGRAPH_CHARACTERS + 1);
  }

  function mostRelevant(paragraphs) {
    let best = paragraphs[0];
    for (const paragraph of paragraphs) {
      if (relevance(paragraph) > relevance(best)) best = paragraph;
    }
    return best;
  }

  // The text around the first match, from the start of a word.
  function excerpt({ text, matches }) {
    const firstMatch = matches[0] ?? 0;
    const start = text.lastIndexOf(" ", firstMatch - CHARACTERS_BEFORE_MATCH) + 1;
    const end = start + EXCERPT_CHARACTERS;
    const before = start > 0 ? "…" : "";
    const after = end < text.length ? "…" : "";
    return before + text.slice(start, end) + after;
  }

  // Give the result an excerpt and its anchor, and return the result's new score.
  function scoreAndQuote(result, stems) {
    const [page, , anchor, description, score] = result;
    if (description) return score;
    const paragraphs = paragraphsOf(page, anchor, stems);
    if (paragraphs.length === 0) return score;

    const best = mostRelevant(paragraphs);
    result[ANCHOR] = best.id ? `#${best.id}` : "";
    result[DESCRIPTION] = excerpt(best);
    const matching = paragraphs.filter(({ matches }) => matches.length > 0);
    return score + 2 * Math.log2(1 + matching.length);
  }

  function replaceScorer() {
    const stems = queryStems();
    Scorer.score = (result) => scoreAndQuote(result, stems);
  }

  // Capturing puts this before Sphinx's own listener, which starts the search.
  addEventListener("DOMContentLoaded", replaceScorer, { capture: true });
}
