// Search the pages' prose and findings, and quote the passage of each page that matches best.
// Sphinx's own search would match code too, and knows nothing of phrases.
"use strict";

{
  const EXCERPT_CHARACTERS = 240;
  // A passage of this many words is long enough to make sense alone.
  const FULL_PASSAGE_WORDS = 20;
  const KIND_BONUS = { finding: 0.3, prose: 0.2, row: 0 };

  // A page that has the query in its title is about it. One that repeats it says much on it.
  const TITLE_WEIGHT = 4;
  const HEADING_WEIGHT = 1.5;

  const stemsByWord = new Map();

  function stem(word) {
    // The stemmer and the stop words are Sphinx's.
    if (!stemsByWord.has(word)) stemsByWord.set(word, new Stemmer().stemWord(word));
    return stemsByWord.get(word);
  }

  function wordsOf(text) {
    return text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  }

  function stemsOf(text) {
    return wordsOf(text)
      .filter((word) => !stopwords.has(word))
      .map(stem);
  }

  // The share of the query's stems that a text has, plus 1 if they stand there as a phrase.
  function match(text, query) {
    const stems = stemsOf(text);
    const found = query.filter((wanted) => stems.includes(wanted));
    const isPhrase = ` ${stems.join(" ")} `.includes(` ${query.join(" ")} `);
    return found.length / query.length + Number(isPhrase);
  }

  function passageScore(passage, query) {
    const inText = match(passage.text, query);
    const inHeading = match(passage.heading, query);
    if (inText === 0 && inHeading === 0) return 0;
    const fullness = Math.min(wordsOf(passage.text).length / FULL_PASSAGE_WORDS, 1);
    return 2 * inText + inHeading / 2 + KIND_BONUS[passage.kind] + fullness / 2;
  }

  function highest(items, scoreOf) {
    const scores = items.map(scoreOf);
    return items[scores.indexOf(Math.max(...scores))];
  }

  // A page's best passage, its score, and how many of the query's stems it has anywhere.
  function judge(page, query) {
    const texts = page.passages.map(({ heading, text }) => `${heading} ${text}`);
    const stems = new Set(stemsOf([page.title, ...texts].join(" ")));
    const found = query.filter((wanted) => stems.has(wanted)).length;

    const passage = highest(page.passages, (passage) => passageScore(passage, query));
    const mentions = page.passages.filter(({ text }) => match(text, query) >= 1).length;
    const score =
      TITLE_WEIGHT * match(page.title, query) +
      HEADING_WEIGHT * match(passage.heading, query) +
      match(passage.text, query) +
      Math.log2(1 + mentions);
    return { page, passage, found, score };
  }

  // The pages that have the most of the query's words, the best first.
  function search(query) {
    if (query.length === 0) return [];
    const pages = PAGES.filter((page) => page.passages.length > 0);
    const results = pages.map((page) => judge(page, query));
    const most = Math.max(1, ...results.map(({ found }) => found));
    return results.filter(({ found }) => found === most).sort((a, b) => b.score - a.score);
  }

  // The text from the start of the sentence that has the first match.
  function excerpt(text, query) {
    const words = [...text.matchAll(/[\p{L}\p{N}]+/gu)];
    const firstMatch = words.find(([word]) => query.includes(stem(word.toLowerCase())));
    const lastStop = text.lastIndexOf(". ", firstMatch?.index ?? 0);
    const start = lastStop < 0 || text.length <= EXCERPT_CHARACTERS ? 0 : lastStop + 2;
    const end = start + EXCERPT_CHARACTERS;
    const after = end < text.length ? "…" : "";
    return text.slice(start, end) + after;
  }

  function element(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }

  function listItem({ page, passage }, query) {
    const root = document.documentElement.dataset.content_root;
    const isOpening = passage.heading === page.title;
    const href = root + page.address + (isOpening ? "" : `#${passage.anchor}`);
    const title = isOpening ? page.title : `${page.title} › ${passage.heading}`;
    const quote = element("span", {}, excerpt(passage.text, query));
    return element("li", {}, element("a", { href }, title), quote);
  }

  function showResults(text) {
    const query = stemsOf(text);
    const items = search(query).map((result) => listItem(result, query));
    const count = items.length === 1 ? "1 page" : `${items.length || "no"} pages`;
    document
      .getElementById("search-results")
      .replaceChildren(
        element("h2", {}, "Search results"),
        element("p", { className: "search-summary" }, `The search found ${count}.`),
        element("ul", { className: "search" }, ...items),
      );
  }

  // Capturing puts this before Sphinx's own listener, which starts the search.
  addEventListener("DOMContentLoaded", () => (Search.performSearch = showResults), {
    capture: true,
  });
}
