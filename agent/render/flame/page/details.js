// The box that gives every member and ratio of one frame.

/**
 * The only way that text gets into the page.
 * @type {(parent: Element, tag: string, text?: string) => HTMLElement}
 */
function append(parent, tag, text = '') {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

/** @type {(parent: Element, text: string, action: () => void) => HTMLElement} */
function appendButton(parent, text, action) {
  const button = append(parent, 'button', text);
  button.addEventListener('click', action);
  return button;
}

/** @type {(parent: Element, rows: string[][]) => HTMLElement[]} The first row has the headings. */
function appendTable(parent, rows) {
  const table = append(parent, 'table');
  return rows.map((cells, index) => {
    const row = append(table, 'tr');
    for (const cell of cells) append(row, index ? 'td' : 'th', cell);
    return row;
  });
}

/** @type {(frame: {sums: Sums, selfSums: Sums}) => string[][]} */
function detailRows(frame) {
  const {sums, selfSums} = frame;
  const rows =
      [['', 'total', 'share', 'samples', 'self', ...(hasBase ? ['before', 'now', 'change'] : [])]];
  data.events.forEach((event, index) => {
    if (!event.isShown) return;
    const {value, samples} = weightIn(sums, index);
    const row = [
      event.name, amount(value, event), percent(value, weightIn(whole, index).value),
      value && !samples ? '-' : String(samples), amount(weightIn(selfSums, index).value, event)
    ];
    if (hasBase) {
      const change = changeOfRate(index, sums);
      row.push(
          ...[change.base, change.now].map(
              (rate) => amount(rate, event) + (event.perSecond ? '/s' : '')),
          changeText(change));
    }
    rows.push(row);
  });
  for (const ratio of data.ratios) {
    const row = [ratio.name, ratioText(ratio, sums), '', '', ratioText(ratio, selfSums)];
    if (hasBase)
      row.push(ratioText(ratio, sums, BASE), row[1], changeText(changeOfRatio(ratio, sums)));
    rows.push(row);
  }
  for (const metric of data.metrics) {
    const row = [metric.name, metricText(metric, sums), '', '', metricText(metric, selfSums)];
    if (hasBase)
      row.push(metricText(metric, sums, BASE), row[1], changeText(changeOfMetric(metric, sums)));
    rows.push(row);
  }
  return rows;
}

const threadCounts = new Map(data.threadCounts.map(([labels, count]) => [labels.join(), count]));

class Details {
  constructor() {
    this.box = element('details');
    /** @type {?Frame} */
    this.frame = null;
  }

  hide() {
    this.box.hidden = true;
    this.frame = null;
  }

  /** @type {(frame: Frame, x: number, y: number) => void} At a point of the window. */
  show(frame, x, y) {
    const {box} = this;
    if (frame !== this.frame) {
      this.frame = frame;
      box.textContent = '';
      append(box, 'h2', frame.label.slice(0, 1000));
      appendTable(box, detailRows(frame));
      const threads = frame.inverted ? 0 : threadCounts.get(frame.trail.join()) || 0;
      if (threads > 1)
        append(
            box, 'p',
            `The sum of ${threads} threads${shownTime.share < 1 ? ', in the whole run' : ''}.`)
            .className = 'note';
    }
    box.hidden = false;
    box.style.left = '0';
    box.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - box.offsetWidth - 8))}px`;
    box.style.top = `${
        y + 20 + box.offsetHeight < innerHeight ? y + 20 :
                                                  Math.max(0, y - 20 - box.offsetHeight)}px`;
  }
}
