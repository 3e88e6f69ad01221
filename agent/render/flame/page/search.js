// Finds the frames that a search matches, so that they can be visited in turn.

/**
 * @typedef {{path: number, depth: number, value: number}} Place An outermost frame that matches.
 */

/**
 * Which names a search finds, in any letter case; null if it is empty. Throws for a bad /regex/.
 * @param {string} query
 */
function findNames(query) {
  const text = query.trim();
  if (!text) return null;
  const pattern = /^\/.+\/$/.test(text) ? text.slice(1, -1) : text.replace(/[^\w\s]/g, '\\$&');
  const expression = new RegExp(pattern, 'i');
  return Uint8Array.from(data.names, (name) => +expression.test(name));
}

class Matches {
  /** @param {Uint8Array} found @param {boolean} inverted @param {number} slot */
  constructor(found, inverted, slot) {
    this.inverted = inverted;
    /** @type {Map<number, Place>} By the frame's hash. */
    this.byHash = new Map();
    this.value = 0;
    for (let path = 0; path < data.pathCount; path++) {
      const value = paths.weights[path * slotCount + slot];
      const length = value ? paths.starts[path + 1] - paths.starts[path] : 0;
      let depth = 0;
      while (depth < length && !found[this.nameAt(path, depth)]) depth++;
      if (depth === length) continue;
      let hash = 0;
      for (let at = 0; at <= depth; at++) hash = extendHash(hash, this.nameAt(path, at));
      const place = this.byHash.get(hash) || {path, depth: depth + 1, value: 0};
      this.byHash.set(hash, place);
      place.value += value;
      this.value += value;
    }
    this.places = [...this.byHash.values()].sort((a, b) => b.value - a.value);
    this.current = -1;
  }

  /** @type {(path: number, depth: number) => number} */
  nameAt(path, depth) {
    return paths
        .names[this.inverted ? paths.starts[path + 1] - 1 - depth : paths.starts[path] + depth];
  }

  /**
   * @param {number} by 1 or -1. @returns {number[]} The names that lead to that match, heaviest
   *     first.
   */
  step(by) {
    this.current = ((this.current < 0 && by < 0 ? 0 : this.current) + by + this.places.length) %
        this.places.length;
    const {path, depth} = this.places[this.current];
    return Array.from({length: depth}, (_, at) => this.nameAt(path, at));
  }

  /** @param {Box[][]} rows Those in sight. */
  describe(rows) {
    const count = this.places.length;
    const unseen = count -
        rows.flat().filter(({frame, width}) => width >= 2 && this.byHash.has(frame.hash)).length;
    return (this.current < 0 ? `in ${count} ${count === 1 ? 'place' : 'places'}` :
                               `match ${this.current + 1} of ${count}`) +
        (unseen ? `, ${unseen} out of view` : '');
  }
}
