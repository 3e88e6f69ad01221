// The table of functions: a row for each, sorted by any column.

/**
 * @typedef {{name: number, self: Sums, all: Sums}} FunctionRow
 * @typedef {{title: string, key: (row: FunctionRow) => number, text: (row: FunctionRow) => string}}
 * Column
 */

const SHOWN_ROWS = 300;


/**
 * The function whose own count one slot of a path is. Every wait ends in the scheduler, so a wait
 * belongs to the code that entered the kernel.
 * @type {(path: number, slot: number) => number}
 */
function ownerOf(path, slot) {
  const leaf = paths.starts[path + 1] - 1;
  if (!data.events[Math.floor(slot / slotsPerEvent)].isWait) return paths.names[leaf];
  const first = Math.min(paths.starts[path] + paths.labels[path], leaf);
  let entry = leaf;
  while (entry >= first && data.inKernel[paths.names[entry]]) entry--;
  return paths.names[entry >= first ? entry : leaf];
}

/** @returns {FunctionRow[]} */
function sumByFunction() {
  const self = new Float64Array(data.names.length * slotCount);
  const all = new Float64Array(self.length);
  const lastPath = new Int32Array(data.names.length).fill(-1);
  for (let path = 0; path < data.pathCount; path++) {
    const end = paths.starts[path + 1];
    if (end === paths.starts[path]) continue;
    const first = Math.min(paths.starts[path] + paths.labels[path], end - 1);
    for (let slot = 0; slot < slotCount; slot++) {
      self[ownerOf(path, slot) * slotCount + slot] += paths.weights[path * slotCount + slot];
    }
    for (let at = first; at < end; at++) {
      const name = paths.names[at];
      if (lastPath[name] !== path) addPath(all, path, name * slotCount);
      lastPath[name] = path;
    }
  }
  /** @type {(sums: Sums, name: number) => Sums} */
  const part = (sums, name) => sums.subarray(name * slotCount, (name + 1) * slotCount);
  return data.names.map((_, name) => ({name, self: part(self, name), all: part(all, name)}))
      .filter(({name, all}) => lastPath[name] >= 0 && all.some(Boolean));
}

/** @type {(name: string, changeIn: (sums: Sums) => Change) => Column} */
const columnOfChange = (name, changeIn) => ({
  title: `${name}\nchange`,
  key(row) {
    const {base, now, verdict} = changeIn(row.self);
    return verdict === 'noise' ? NaN : now / base;
  },
  text: (row) => changeText(changeIn(row.self)),
});

/** @type {(event: Counted, index: number) => Column[]} */
function columnsOfEvent(event, index) {
  const total = weightIn(whole, index).value;
  /** @type {(title: string, part: 'self'|'all', text: (value: number) => string) => Column} */
  const column = (title, part, text) => ({
    title: `${event.name}\n${title}`,
    key: (row) => weightIn(row[part], index).value,
    text: (row) => text(weightIn(row[part], index).value),
  });
  const columns = [
    column('self %', 'self', (value) => percent(value, total)),
    column('self', 'self', (value) => amount(value, event)),
    column('total %', 'all', (value) => percent(value, total)),
  ];
  for (const part of /** @type {('self'|'all')[]} */ (hasBase ? ['self', 'all'] : [])) {
    columns.push({
      title: `${event.name}\n${part === 'self' ? 'self' : 'total'} change`,
      key: (row) => changeOfRate(index, row[part]).now - changeOfRate(index, row[part]).base,
      text: (row) => differenceText(index, row[part]),
    });
  }
  for (const ratio of data.ratios.filter(({numerator}) => numerator === index)) {
    // Sorted by a ratio, the functions with a sample or two would otherwise come first.
    /** @type {(row: FunctionRow) => number} */
    const key = (row) => (colourOfRatio(ratio, row.self) === grey ? NaN : ratioIn(ratio, row.self));
    columns.push(
        {title: ratio.name.replace(' ', '\n'), key, text: (row) => ratioText(ratio, row.self)});
    if (hasBase) columns.push(columnOfChange(ratio.name, (sums) => changeOfRatio(ratio, sums)));
  }
  return columns;
}

/** @type {(metric: Metric) => Column[]} */
function columnsOfMetric(metric) {
  /** @type {Column[]} */
  const columns = [{
    title: metric.name,
    key(row) {
      const {value, isUncertain} = metricIn(metric, row.self);
      return isUncertain ? NaN : value;
    },
    text: (row) => metricText(metric, row.self),
  }];
  if (hasBase) columns.push(columnOfChange(metric.name, (sums) => changeOfMetric(metric, sums)));
  return columns;
}

/** @typedef {{column: number, descending: boolean}} Order */

class FunctionTable {
  /** @param {(order: Order) => void} onSort @param {(name: number) => void} onChoose */
  constructor(onSort, onChoose) {
    this.onSort = onSort;
    this.onChoose = onChoose;
    this.rows = sumByFunction();
    const byEvent = data.events.map(columnsOfEvent);
    // What has changed with its callees leads from main down to the cause.
    this.usualColumns = byEvent.map((columns) => columns[hasBase ? 4 : 0]);
    /** @type {Column[]} */
    this.columns = [
      ...byEvent.filter((_, event) => data.events[event].isShown).flat(),
      ...data.metrics.filter(({isDetail}) => !isDetail).flatMap(columnsOfMetric),
      {title: 'function', key: (row) => -row.name, text: (row) => data.names[row.name]},
    ];
  }

  /** @type {(found: ?Uint8Array, order: ?Order, event: number) => void} */
  show(found, order, event) {
    const sortedBy = (order && this.columns[order.column]) || this.usualColumns[event];
    const descending = !order || order.descending;
    const ranked = this.rows.filter(({name}) => !found || found[name])
                       .map((row) => ({row, key: (descending ? -1 : 1) * sortedBy.key(row)}))
                       .sort((a, b) => +isNaN(a.key) - +isNaN(b.key) || a.key - b.key || 0);
    const holder = element('functions');
    holder.textContent = '';
    const table = append(holder, 'table');
    const headings = append(append(table, 'thead'), 'tr');
    this.columns.forEach((column, index) => {
      const heading = append(headings, 'th');
      if (column === sortedBy)
        heading.setAttribute('aria-sort', descending ? 'descending' : 'ascending');
      appendButton(heading, column.title, () => this.onSort({
        column: index,
        descending: column !== sortedBy || !descending
      })).id = `column-${index}`;
    });
    const body = append(table, 'tbody');
    for (const {row} of ranked.slice(0, SHOWN_ROWS)) {
      const line = append(body, 'tr');
      for (const column of this.columns.slice(0, -1)) append(line, 'td', column.text(row));
      Object.assign(
          appendButton(append(line, 'td'), data.names[row.name], () => this.onChoose(row.name)),
          {className: 'name', id: `function-${row.name}`});
    }
    const more = ranked.length > SHOWN_ROWS ?
        `${ranked.length - SHOWN_ROWS} more rows; search to find them. ` :
        '';
    append(
        holder, 'p',
        `${more}~ marks a ratio from few samples${
            hasBase ? ', or a change that is within noise' : ''}.`);
  }
}
