// One function: its callers, its callees and its source lines.

const SHOWN_NEIGHBOURS = 30;
const sampledLines = new Map(data.lines);
const shownEvents =
    data.events.map((event, index) => ({event, index})).filter(({event}) => event.isShown);

/**
 * A stack counts once: for the caller of its outermost call of the function, and for the callee of
 * its innermost.
 * @param {number} name
 */
function neighboursOf(name) {
  /** @type {Map<number, Sums>[]} */
  const [callers, callees] = [new Map(), new Map()];
  const sums = new Float64Array(slotCount);
  const selfSums = new Float64Array(slotCount);
  /** @type {(to: Map<number, Sums>, neighbour: number, path: number) => void} */
  const add = (to, neighbour, path) => {
    const known = to.get(neighbour) || new Float64Array(slotCount);
    to.set(neighbour, known);
    addPath(known, path);
  };
  for (let path = 0; path < data.pathCount; path++) {
    const names = paths.names.subarray(paths.starts[path], paths.starts[path + 1]);
    const outermost = names.indexOf(name);
    if (outermost < 0) continue;
    const innermost = names.lastIndexOf(name);
    addPath(sums, path);
    if (outermost > 0) add(callers, names[outermost - 1], path);
    if (innermost + 1 < names.length) add(callees, names[innermost + 1], path);
    for (let slot = 0; slot < slotCount; slot++) {
      if (ownerOf(path, slot) === name) selfSums[slot] += paths.weights[path * slotCount + slot];
    }
  }
  return {sums, selfSums, callers, callees};
}

class Panel {
  /** @param {(name: number) => void} onChoose */
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.holder = element('panel');
  }

  /** @param {number} name @param {number} event The one that sorts the lists. */
  show(name, event) {
    const found = neighboursOf(name);
    this.holder.textContent = '';
    append(this.holder, 'h2', data.names[name]);
    appendTable(this.holder, detailRows(found).map((row) => [...row, '']));
    this.addNeighbours('Called by', 'callers', found.callers, event);
    this.addNeighbours('Calls', 'callees', found.callees, event);
    this.addSource(name, event);
  }

  /** @type {(title: string, id: string, neighbours: Map<number, Sums>, event: number) => void} */
  addNeighbours(title, id, neighbours, event) {
    const section = Object.assign(append(this.holder, 'section'), {id});
    const ranked = [...neighbours]
                       .filter(([, sums]) => sums.some(Boolean))
                       .sort((a, b) => weightIn(b[1], event).value - weightIn(a[1], event).value);
    append(section, 'h3', ranked.length ? title : `${title} nothing that was sampled`);
    if (!ranked.length) return;
    const shown = ranked.slice(0, SHOWN_NEIGHBOURS);
    const [, ...rows] = appendTable(section, [
      [...shownEvents.flatMap(({event: {name}}) => [name, '', ...(hasBase ? ['change'] : [])]), ''],
      ...shown.map(
          ([, sums]) => shownEvents.flatMap(
              ({event: counted, index}) =>
                  [amount(weightIn(sums, index).value, counted),
                   percent(weightIn(sums, index).value, weightIn(whole, index).value),
                   ...(hasBase ? [differenceText(index, sums)] : [])])),
    ]);
    shown.forEach(([name], index) => {
      appendButton(append(rows[index], 'td'), data.names[name], () => this.onChoose(name))
          .className = 'name';
    });
    if (ranked.length > shown.length)
      append(section, 'p', `And ${ranked.length - shown.length} more.`).className = 'note';
  }

  /** @type {(name: number, event: number) => void} */
  addSource(name, event) {
    const section = Object.assign(append(this.holder, 'section'), {id: 'source'});
    const lines = sampledLines.get(name) || [];
    append(
        section, 'h3',
        `Source, with ${data.events[event].name}${shownTime.share < 1 ? ' of the whole run' : ''}`);
    if (!lines.length)
      append(
          section, 'p',
          'No lines are known. Native code needs debug information for them: build it with -g.')
          .className = 'note';
    const most = lines.reduce((largest, line) => Math.max(largest, line[3 + 2 * event]), 1);
    for (const file of new Set(lines.map((line) => line[0]))) {
      const counts =
          new Map(lines.filter((line) => line[0] === file).map((line) => [line[1], line.slice(2)]));
      const text = new Map(data.files[file].text);
      const near = [...counts.keys()].flatMap(
          (line) => Array.from({length: 9}, (_, offset) => line + offset - 4));
      const numbers = [...new Set(near)]
                          .filter((line) => counts.has(line) || text.has(line))
                          .sort((a, b) => a - b);
      append(
          section, 'p',
          data.files[file].path +
              (text.size ? '' : ' (for its text, write the page with --source)'))
          .className = 'note';
      const [, ...rows] = appendTable(section, [
        ['self', 'total', 'line', ''],
        ...numbers.map((line) => {
          const values = counts.get(line) || [];
          const cells = [values[2 * event], values[2 * event + 1]].map(
              (value) => (value ? amount(value, data.events[event]) : ''));
          return [...cells, String(line), text.get(line) || ''];
        }),
      ]);
      numbers.forEach((line, index) => {
        const heat = ((counts.get(line) || [])[2 * event + 1] || 0) / most;
        rows[index].style.background = `rgb(var(--heat) / ${0.45 * heat})`;
        if (index && numbers[index - 1] !== line - 1)
          rows[index].style.borderTop = '1px dashed var(--rule)';
        /** @type {Element} */ (rows[index].lastElementChild).className = 'code';
      });
    }
  }
}
