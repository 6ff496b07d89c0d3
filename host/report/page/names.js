"use strict";
// Sorting, shortening and finding the names of nodes.

// conv_2 comes before conv_10.
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

function cutInMiddle(text, most) {
  if (text.length <= most) return text;
  const head = Math.floor((most - 1) / 2);
  return `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}

// Returns a function that shortens one of `names`. It keeps the words that tell it from the others.
function shortenerOf(names) {
  const wordsOf = (name) => cutInMiddle(name, 400).match(/[^_./;: -]+[_./;: -]*|[_./;: -]+/g) ?? [];
  // Each word leads to the words that follow it in some name.
  const firstWords = new Map();
  for (const name of names) {
    wordsOf(name).reduce((level, word) => level.get(word) ?? level.set(word, new Map()).get(word), firstWords);
  }
  return (name, most) => {
    if (name.length <= most) return name;
    let level = firstWords;
    const words = wordsOf(name).map((text) => {
      const differs = level.size > 1;
      level = level.get(text) ?? new Map();
      return { text, differs, isKept: false };
    });
    const joined = () => words.map((word) => (word.isKept ? word.text : "…")).join("").replace(/…+/g, "…");
    const wanted = [...words.filter((word) => word.differs).reverse(), words.at(-1), ...words];
    for (const word of new Set(wanted)) {
      word.isKept = true;
      word.isKept = joined().length <= most;
    }
    return wanted[0].isKept ? joined() : cutInMiddle(name, most);
  };
}

// The nodes whose name, operator, module or layer contains `query`. One with exactly that name is first.
function findNodes(nodes, query) {
  const words = query.toLowerCase();
  const textsOf = (node) => [node.name, node.op, node.origin.module, ...node.layers.map((layer) => layer.op)];
  const rank = (node) => (node.name === query ? 0 : node.name.toLowerCase() === words ? 1 : 2);
  return nodes
    .filter((node) => textsOf(node).some((text) => text.toLowerCase().includes(words)))
    .sort((a, b) => rank(a) - rank(b));
}
