/**
 * @type {(hash: number, name: number) => number} Tells the frames of one graph apart, in 52 bits.
 */
function extendHash(hash, name) {
  const low = Math.imul((hash >>> 0) ^ (name + 1), 0x9e3779b1);
  const high = Math.imul(Math.floor(hash / 2 ** 32) + (low >>> 13) + name, 0x85ebca6b);
  return (high >>> 12) * 2 ** 32 + ((low ^ (low >>> 15) ^ high) >>> 0);
}

// A frame of the graph. Its children are worked out when they are first wide enough to be seen.
class Frame {
  /**
   * @param {?Frame} parent
   * @param {number} name An index into the names, or -1 for the root.
   * @param {number[]} members The paths that go through it.
   * @param {boolean} inverted Whether paths are read from their leaves.
   */
  constructor(parent, name, members, inverted) {
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.name = name;
    /** @type {number} */
    this.hash = parent ? extendHash(parent.hash, name) : 0;
    this.members = members;
    this.inverted = inverted;
    /** @type {?Frame[]} */
    this.knownChildren = null;
    /** @type {?Sums} */
    this.knownSums = null;
  }

  /** @param {boolean} inverted */
  static root(inverted) {
    return new Frame(null, -1, Array.from({length: data.pathCount}, (_, path) => path), inverted);
  }

  /** @returns {number[]} The names that lead to it from the root. */
  get trail() {
    const names = [];
    for (let /** @type {Frame} */ frame = this; frame.parent; frame = frame.parent)
      names.push(frame.name);
    return names.reverse();
  }

  /** @param {number[]} names @returns {Frame} As far as they lead. */
  follow(names) {
    /** @type {Frame} */
    let frame = this;
    for (const name of names) {
      const child = frame.children.find((one) => one.name === name);
      if (!child) break;
      frame = child;
    }
    return frame;
  }

  get label() {
    return this.name < 0 ? 'all' : data.names[this.name];
  }

  /** @param {number} slot */
  sum(slot) {
    if (this.knownSums) return this.knownSums[slot];
    let sum = 0;
    for (const path of this.members) sum += paths.weights[path * slotCount + slot];
    return sum;
  }

  get sums() {
    if (!this.knownSums) {
      this.knownSums = new Float64Array(slotCount);
      for (const path of this.members) addPath(this.knownSums, path);
    }
    return this.knownSums;
  }

  /** Of the paths whose leaf it is. */
  get selfSums() {
    if (this.inverted && this.depth === 1) return this.sums;
    const sums = new Float64Array(slotCount);
    for (const path of this.inverted ? [] : this.members) {
      if (paths.starts[path + 1] - paths.starts[path] === this.depth) addPath(sums, path);
    }
    return sums;
  }

  /** @returns {Frame[]} In the order of their names. */
  get children() {
    if (this.knownChildren) return this.knownChildren;
    /** @type {Map<number, number[]>} */
    const groups = new Map();
    let last = -1;
    /** @type {number[]} */
    let group = [];
    for (const path of this.members) {
      const start = paths.starts[path];
      const end = paths.starts[path + 1];
      if (end - start <= this.depth) continue;
      const name = paths.names[this.inverted ? end - 1 - this.depth : start + this.depth];
      if (name !== last) {
        group = groups.get(name) || [];
        groups.set(name, group);
        last = name;
      }
      group.push(path);
    }
    const children =
        Array.from(groups, ([name, some]) => new Frame(this, name, some, this.inverted));
    return (this.knownChildren = children.sort((a, b) => a.name - b.name));
  }
}
