// The histogram: a row for each function, sorted by any column.

/**
 * @typedef {{name: number, self: Sums, all: Sums}} FunctionRow
 * @typedef {{title: string, key: (row: FunctionRow) => number, text: (row: FunctionRow) => string}} Column
 */

const SHOWN_ROWS = 300;

/** @returns {FunctionRow[]} */
function sumByFunction() {
  const self = new Float64Array(data.names.length * slotCount);
  const all = new Float64Array(self.length);
  const lastPath = new Int32Array(data.names.length).fill(-1);
  const inKernel = data.names.map(isInKernel);
  for (let path = 0; path < data.pathCount; path++) {
    const end = paths.starts[path + 1];
    if (end === paths.starts[path]) continue;
    const first = Math.min(paths.starts[path] + paths.labels[path], end - 1);
    // Every wait ends in the scheduler, so its row is the code that entered the kernel.
    let entry = end - 1;
    while (entry >= first && inKernel[paths.names[entry]]) entry--;
    for (let slot = 0; slot < slotCount; slot++) {
      const owner = entry >= first && data.events[Math.floor(slot / slotsPerEvent)].isWait ? entry : end - 1;
      self[paths.names[owner] * slotCount + slot] += paths.weights[path * slotCount + slot];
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
      .filter(({name}) => lastPath[name] >= 0);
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
    column('self', 'self', (value) => percent(value, total)),
    column('count', 'self', (value) => amount(value, event)),
    column('+callees', 'all', (value) => percent(value, total)),
  ];
  if (hasBase) {
    columns.push({
      title: `${event.name}\nchange`,
      key: (row) => changeOfRate(index, row.self).now - changeOfRate(index, row.self).base,
      text: (row) => changeText(changeOfRate(index, row.self)),
    });
  }
  for (const ratio of data.ratios.filter(({numerator}) => numerator === index)) {
    // Sorted by a ratio, the functions with a sample or two would otherwise come first.
    /** @type {(row: FunctionRow) => number} */
    const key = (row) => (colourOfRatio(ratio, row.self) === grey ? NaN : ratioIn(ratio, row.self));
    columns.push({title: ratio.name.replace(' ', '\n'), key, text: (row) => ratioText(ratio, row.self)});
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

class FunctionTable {
  constructor() {
    this.rows = sumByFunction();
    const byEvent = data.events.map(columnsOfEvent);
    this.selfColumns = byEvent.map((columns) => columns[0]);
    /** @type {Column[]} */
    this.columns = [
      ...byEvent.filter((_, event) => data.events[event].isShown).flat(),
      ...data.metrics.filter(({isDetail}) => !isDetail).flatMap(columnsOfMetric),
      {title: 'function', key: (row) => -row.name, text: (row) => data.names[row.name]},
    ];
    this.sortedBy = this.columns[0];
    this.descending = true;
  }

  /** @param {number} event */
  sortByEvent(event) {
    this.sortedBy = this.selfColumns[event];
    this.descending = true;
  }

  /** @param {?Uint8Array} found */
  show(found) {
    const sign = this.descending ? -1 : 1;
    const ranked = this.rows.filter(({name}) => !found || found[name])
        .map((row) => ({row, key: sign * this.sortedBy.key(row)}))
        .sort((a, b) => +isNaN(a.key) - +isNaN(b.key) || a.key - b.key || 0);
    const holder = element('functions');
    holder.textContent = '';
    const table = append(holder, 'table');
    const headings = append(append(table, 'thead'), 'tr');
    this.columns.forEach((column, index) => {
      const heading = append(headings, 'th');
      if (column === this.sortedBy) heading.setAttribute('aria-sort', this.descending ? 'descending' : 'ascending');
      append(heading, 'button', column.title).addEventListener('click', () => {
        this.descending = column !== this.sortedBy || !this.descending;
        this.sortedBy = column;
        this.show(found);
        holder.querySelectorAll('button')[index].focus();
      });
    });
    const body = append(table, 'tbody');
    for (const {row} of ranked.slice(0, SHOWN_ROWS)) {
      const line = append(body, 'tr');
      for (const column of this.columns) append(line, 'td', column.text(row));
    }
    const more = ranked.length > SHOWN_ROWS ? `${ranked.length - SHOWN_ROWS} more rows; search to find them. ` : '';
    append(holder, 'p', `${more}~ marks a ratio from few samples${hasBase ? ', or a change that is noise' : ''}.`);
  }
}
