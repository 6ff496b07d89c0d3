// Gives each node a row and a column. A result keeps its column down to its last reader, so no edge
// passes behind a box.

function layOut(graph) {
  for (const node of graph) {
    node.row = greatest(node.sources.map((source) => graph[source].row + 1));
    node.readers = [];
    for (const source of node.sources) graph[source].readers.push(node);
  }
  const rows = [];
  for (const node of graph) {
    // An input stands just above its first reader.
    if (!node.sources.length && node.readers.length)
      node.row = node.readers.reduce((first, reader) => Math.min(first, reader.row), Infinity) - 1;
    node.lastRow = Math.max(node.row + 1, greatest(node.readers.map((reader) => reader.row)));
    (rows[node.row] ??= []).push(node);
  }

  // For each column, the first row in which it is free.
  const freeFrom = [];
  rows.forEach((row, number) => {
    const isFree = (column) => (freeFrom[column] ?? 0) <= number;
    const put = (node, column) => {
      node.column = column;
      freeFrom[column] = node.lastRow;
    };
    const others = row.filter((node) => {
      const below = node.sources.map((source) => graph[source].column).sort((a, b) => a - b).find(isFree);
      if (below !== undefined) put(node, below);
      return below === undefined;
    });
    let column = 0;
    for (const node of others) {
      while (!isFree(column)) column++;
      put(node, column);
    }
  });
  return { rows: rows.length, columns: freeFrom.length };
}
